"""Which of the program's other threads are busy, and whether they compete for the GIL."""

import sys
import threading
from collections.abc import Container

from stepprof.capture.core.threads.cpu_time import thread_cpu_s

if sys.platform == "linux":
    import resource

BUSY_SHARE = 0.1
IDLE_SHARE = 0.15  # The training thread is idle below this share of the busiest other's CPU time.
LATE_SHARE = 0.8  # Of the switch interval.
FREE_SAMPLES_TO_CLEAR = 2
CLEARED_FOR_S = 2.0


class OtherThreads:
    """A prompt claim on the GIL would cut short the turns of threads that compete for it.

    So a busy thread is a suspect, and the sampler waits plainly. If those waits find the GIL free,
    the thread computes without it and is cleared for a while.
    """

    def __init__(self) -> None:
        self.busy: dict[int, float] = {}  # CPU time since the last reading, by Python's thread id.
        self.most_s = 0.0  # The most that one of them used.
        self.held_gil = False
        self.may_compete = False
        self._cpu: dict[int, float] = {}
        self._training_s = 0.0
        self._free_samples = 0
        self._cleared_until: dict[int, float] = {}

    def read(self, running: Container[int], training: int, seconds: float) -> None:
        """`seconds` have passed since the last reading."""
        before, self._cpu, self.busy = self._cpu, {}, {}
        self.most_s, self._training_s = 0.0, seconds
        for thread in threading.enumerate():
            native, ident = thread.native_id, thread.ident
            if native is None or ident is None or (ident not in running and ident != training):
                continue
            cpu = self._cpu[native] = thread_cpu_s(native)
            used = min(cpu - before.get(native, 0.0), seconds)
            if ident == training:
                self._training_s = used
                continue
            self.most_s = max(self.most_s, used)
            if used > BUSY_SHARE * seconds:
                self.busy[ident] = used

    def judge(self, now: float, late_share: float, waited_for_gil: bool, was_prompt: bool) -> None:
        """`late_share` is the sample's lateness in switch intervals."""
        if not self.busy:
            self.held_gil = self.may_compete = False
            return
        # A prompt sample is seldom late, but if the training thread was idle it was not the holder.
        training_was_idle = self._training_s < IDLE_SHARE * self.most_s
        self.held_gil = late_share > LATE_SHARE or (waited_for_gil and training_was_idle)
        if self.held_gil:
            self._free_samples, self._cleared_until = 0, {}
        elif not was_prompt:
            self._free_samples += 1
            if self._free_samples >= FREE_SAMPLES_TO_CLEAR:
                cleared = {ident: end for ident, end in self._cleared_until.items() if end > now}
                self._cleared_until = cleared | dict.fromkeys(self.busy, now + CLEARED_FOR_S)
                self._free_samples = 0
        self.may_compete = any(self._cleared_until.get(ident, 0.0) < now for ident in self.busy)

    def note_none(self) -> None:
        self.most_s, self.held_gil, self.may_compete = 0.0, False, False


def sleeps_of_this_thread() -> int:
    """How often it has blocked. Waiting for the GIL counts, and waiting for a core does not."""
    if sys.platform != "linux":
        return 0
    return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw
