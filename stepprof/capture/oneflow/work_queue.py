"""Watches the queue of OneFlow's virtual machine, whose length Python cannot read.

The machine's scheduler thread spins while anything is queued and sleeps otherwise, so the time
that it spends running or ready to run is the time that the queue had work.
"""

import math
import os
import threading
from time import perf_counter

import oneflow as flow

from stepprof.capture.core.call_ledger import IDLE, WAITED, Row
from stepprof.capture.core.instrument import Core
from stepprof.capture.core.threads import hidden_thread
from stepprof.recording.descriptors import HeldFile

TASKS = "/proc/self/task"
FUTEX = b"202"  # the system call's number on x86-64, the only processor that OneFlow is built for
MAX_WAITS = 1024
CLOSE_SHARE = 0.7


class WorkQueue:
    def __init__(self, core: Core) -> None:
        self._recorder, self._steps, self._journal = core.recorder, core.steps, core.journal
        # Sync waits for this rank alone. It is taken before it is wrapped.
        self._sync = flow._oneflow_internal.eager.Sync
        self.in_known_wait = False  # the training thread is in a read, or in a wait of our own
        self.held_s = 0.0  # how long it has been seen waiting anywhere else
        self._draining = False
        self._readings = 0
        self._first: dict[int, float] = {}
        self._scheduler: int | None = None
        self._schedstat: HeldFile | None = None
        self._last_reading = self._read_at = self._busy_s = self._idle_s = 0.0
        self._waited_in_step = -1
        self._waits: dict[int, Row] = {}

    def drain(self, counted: bool = False) -> float:
        """Wait for this rank's queue. A `counted` wait is one that the program's work caused."""
        known, began = self.in_known_wait, perf_counter()
        self.in_known_wait, self._draining = True, counted
        try:
            self._sync()
        finally:
            self.in_known_wait, self._draining = known, False
        return perf_counter() - began

    def note_wait(self, row: Row, began: float, seconds: float) -> None:
        if len(self._waits) < MAX_WAITS:
            self._waits[id(row)] = row
        index = self._steps.index
        if self._recorder.evaluated_in == index > self._waited_in_step + 1:
            self._journal.event("backlog", began, seconds, None)
        self._waited_in_step = index

    def read_busy_s(self) -> float:
        """A running total. Called at step boundaries."""
        self._readings += 1
        due = not self._readings & (self._readings - 1)  # at the 1st, 2nd, 4th, 8th...
        is_known = self._schedstat is not None
        if due and not is_known:
            self._find_scheduler()
        now, before = perf_counter(), self._busy_s
        if self._schedstat is not None:
            reading = max(_active_s(self._schedstat), self._last_reading)
            self._busy_s += reading - self._last_reading
            self._last_reading = reading
            if not self._recorder.is_off:  # else this is the last reading, long after the loop
                self._charge_idling(now - self._read_at - (self._busy_s - before))
        if due and is_known:
            self._find_scheduler()
        self._read_at = now
        return self._busy_s if self._first else math.nan

    def workers(self) -> list[int]:
        """The threads that run the ops, if they can be told from the scheduler. Drain first."""
        if self._first:  # until the queue has emptied, a busy machine has not booked its time
            self._find_scheduler()
        active = _native_threads() if self._scheduler is not None else {}
        return [
            thread
            for thread, seconds in active.items()
            if thread != self._scheduler and seconds != self._first.get(thread)
        ]

    def note_stall(self, now: float, seconds: float) -> None:
        """Called on the sampler's thread while a step is overdue."""
        if self._draining or (not self.in_known_wait and self._waits_for_a_thread()):
            self.held_s += seconds
            self._journal.row("held", now, seconds)

    def close(self) -> None:
        if self._schedstat is not None:
            self._schedstat.close()
        self._schedstat = self._scheduler = None

    def _charge_idling(self, idle: float) -> None:
        """Without its reads the host would be ahead by their waits, and hide that much idling."""
        idle += min(self._idle_s, 0.0)  # the kernel may book a thread's time a reading late
        self._idle_s = idle
        while self._waits:
            row = self._waits.popitem()[1]
            matched = max(min(idle, row[WAITED] - row[IDLE]), 0.0)
            row[IDLE] += matched
            idle -= matched

    def _find_scheduler(self) -> None:
        """It has no name. It is active whenever a worker is, so it is the most active of all."""
        active = _native_threads()
        if not self._first:
            self._first = active
            return
        gains = {thread: each - self._first.get(thread, 0.0) for thread, each in active.items()}
        most = max(gains.values(), default=0.0)
        # A busy worker comes close, but is younger.
        best = next((thread for thread, gain in gains.items() if gain > CLOSE_SHARE * most), None)
        if best is None or best == self._scheduler:
            return
        is_first = self._scheduler is None
        self._last_reading = self._first.get(best, 0.0) if is_first else active[best]
        self.close()
        self._scheduler, self._schedstat = best, _open_schedstat(best)

    def _waits_for_a_thread(self) -> bool:
        """False for a sleep and for I/O. Where the system does not tell, the stacks must."""
        threads = (each for each in threading.enumerate() if each.ident == self._recorder.thread)
        try:
            with open(f"{TASKS}/{next(threads).native_id}/syscall", "rb", buffering=0) as file:
                return file.read(16).split()[:1] == [FUTEX]
        except (OSError, StopIteration):
            return True


def _native_threads() -> dict[int, float]:
    """The active time of each thread that Python did not start, oldest first."""
    pythons = {thread.native_id for thread in threading.enumerate()} | hidden_thread.native_ids
    active = {}
    for thread in map(int, os.listdir(TASKS) if os.path.isdir(TASKS) else ()):
        schedstat = _open_schedstat(thread) if thread not in pythons else None
        if schedstat is not None:
            active[thread] = _active_s(schedstat)
            schedstat.close()
    return active


def _open_schedstat(thread: int) -> HeldFile | None:
    try:
        return HeldFile(f"{TASKS}/{thread}/schedstat", os.O_RDONLY)
    except OSError:
        return None


def _active_s(schedstat: HeldFile) -> float:
    try:
        running, ready = os.pread(schedstat.descriptor(), 128, 0).split()[:2]
    except (OSError, ValueError):  # the thread has ended
        return 0.0
    return (int(running) + int(ready)) * 1e-9
