"""The sampler's sleep, from which it can wake with a prompt claim on the GIL.

A thread that wants the GIL waits one switch interval, 5 ms, before it asks the holder to drop it.
By then a shorter stretch of Python has ended, and the sample would land on the next call that
releases the GIL. So the sampler sleeps in a read of a timer whose buffer is the interpreter's own
switch interval. The kernel writes 1 (microsecond) there as the thread wakes, which no Python code
could do without the GIL, and the sampler puts the program's value back as soon as it runs.
"""

import contextlib
import os
from _thread import allocate_lock

from stepprof.capture.core.journal import Journal
from stepprof.capture.core.threads import collector_pause
from stepprof.capture.patching.patches import Patches
from stepprof.capture.sampling.gil.gil_fields import GilFields, Unavailable
from stepprof.capture.sampling.gil.switch_interval import SwitchInterval
from stepprof.capture.sampling.gil.timer_file import TimerFile

SKIPPED_CHECK = "lines of Python shorter than 5 ms"


class Alarm:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self.switch_interval = SwitchInterval()
        self.is_cancelled = False
        self._plain_sleep = allocate_lock()
        self._plain_sleep.acquire()
        self._gil: GilFields | None = None
        self._timer: TimerFile | None = None
        self._process = os.getpid()

    def attach(self, patches: Patches) -> None:
        self.switch_interval.watch(patches)
        collector_pause.hide_from_program(patches)
        patches.on_undo(self._leave_to_parent)

    def prepare(self) -> None:
        """Called before the sleeping thread starts."""
        try:
            self._gil = self.switch_interval.find_fields()
        except Unavailable as reason:
            self._journal.skip(SKIPPED_CHECK, str(reason))

    def open(self) -> None:
        """Called on the sleeping thread, as are `sleep` and `close`."""
        if self._gil is None:
            return
        try:
            self._gil.confirm_switch()
            self._timer = TimerFile()
            self.switch_interval.is_borrowed = True
        except Unavailable as reason:
            self._journal.skip(SKIPPED_CHECK, str(reason))

    @property
    def can_be_prompt(self) -> bool:
        return self._timer is not None

    def sleep_plainly(self, seconds: float) -> None:
        if not self.is_cancelled:
            collector_pause.rest(self._plain_sleep.acquire, True, max(seconds, 0.0))

    def sleep_and_claim_gil(self, seconds: float) -> None:
        gil, timer, program = self._gil, self._timer, self.switch_interval
        assert gil is not None and timer is not None
        if timer.ring_in(seconds):
            if self.is_cancelled:  # tested only now, since our setting may have replaced `cancel`'s
                return
            try:
                collector_pause.rest(os.readv, timer.fd, (gil.interval_us,))
                gil.interval_us.value = program.microseconds
                # The thread that dropped the GIL may have read the short interval too, and would
                # take the GIL back in mid-sample. It does not ask if it sees a switch meanwhile.
                gil.switches.value += 1
                return
            except OSError:
                pass
        self.close()
        self._journal.skip(SKIPPED_CHECK, "the sampler's timer was closed or could not be read")
        self.sleep_plainly(seconds)

    def cancel(self) -> None:
        """End the running sleep and all later ones. Any thread may call this, at any time."""
        self.is_cancelled, timer = True, self._timer
        with contextlib.suppress(RuntimeError):  # it was cancelled before
            self._plain_sleep.release()
        if timer is not None and os.getpid() == self._process:
            timer.ring_in(0.0)

    def close(self) -> None:
        timer, self._timer = self._timer, None
        if timer is not None and self._gil is not None:
            self._gil.interval_us.value = self.switch_interval.microseconds
            self.switch_interval.is_borrowed = False
            timer.close()

    def _leave_to_parent(self) -> None:
        """A child may be forked while the interval is short, and has no sampler to restore it."""
        if os.getpid() != self._process:
            self.close()
