"""Finds the times when the process stood still: the sampler was late, and nothing else ran."""

import time

from stepprof.capture.core.journal import Journal
from stepprof.capture.sampling.other_threads import BUSY_SHARE

FROZEN_S = 0.04


class Standstills:
    """A pause may begin while the sampler sleeps or while it works, so it tells of every delay."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._read_at = self._cpu = 0.0

    def read_cpu(self, now: float) -> None:
        self._read_at, self._cpu = now, _program_cpu_s()

    def note_delay(self, expected_at: float, now: float) -> None:
        late = now - expected_at
        if late > FROZEN_S:
            used_before = expected_at - self._read_at  # The program is taken to have been busy.
            if _program_cpu_s() - self._cpu < used_before + BUSY_SHARE * late:
                self._journal.row("frozen", now - late / 2, late)
            self.read_cpu(now)


def _program_cpu_s() -> float:
    """The sampler's own is left out: it polls for as long as a C call holds the GIL."""
    return time.process_time() - time.thread_time()
