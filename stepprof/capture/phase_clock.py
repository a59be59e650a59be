"""Books the training thread's time to the phase that is running."""

from time import perf_counter

from stepprof.capture.journal import Journal
from stepprof.capture.meters import Meters
from stepprof.capture.step_log import OTHER, PHASE_NAMES, StepLog

# What a switch does to the NVTX ranges. SAME only books the time so far, and tells nobody.
SAME, OPEN, CLOSE = range(3)


class PhaseClock:
    def __init__(self, log: StepLog, meters: Meters, journal: Journal) -> None:
        self._log, self._meters, self._journal = log, meters, journal
        self.current = OTHER
        self.since = perf_counter()
        self._own: list[int] = []  # the user's phases, which take the time of everything inside
        self._numbers: dict[str, int] = {}

    def switch(self, phase: int, now: float, change: int) -> int:
        """Returns the phase that ran until now."""
        previous = self.current
        if self._own:
            sums, number = self._log.user_sums, self._own[-1]
            sums[number] = sums.get(number, 0.0) + now - self.since
        else:
            self._log.sums[previous] += now - self.since
        self.since = now
        self.current = phase
        if change and self._meters.follows_phases:
            self._announce(PHASE_NAMES[phase] if phase != OTHER else "evaluation", change)
        return previous

    def open_own(self, name: str, now: float) -> None:
        if name not in self._numbers:
            self._numbers[name] = len(self._numbers)
            self._journal.writer.note("phase", self._numbers[name], name)
        self.switch(self.current, now, SAME)
        self._own.append(self._numbers[name])
        self._announce(name, OPEN)

    def close_own(self, now: float) -> None:
        self.switch(self.current, now, CLOSE)
        self._own.pop()

    def _announce(self, name: str, change: int) -> None:
        clock, ranges = self._meters.clock, self._meters.ranges
        if clock is not None:
            clock.mark(self.current)
        if ranges is not None:
            ranges.push(name) if change == OPEN else ranges.pop()
