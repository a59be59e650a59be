"""Shares a step's time out among tallies, on the host and on the device."""

from collections.abc import Callable
from time import perf_counter

from stepprof.capture.core.device import DeviceClock, Tally

# From each of these numbers on, a thread's autograd nodes belong to the tally beside it.
Edges = list[tuple[int, Tally | None]]
UNSEEN_COST_S = 3e-6  # Each switch is reached through a wrapper, which no clock of ours covers.


class Stopwatch:
    """One tally runs at a time. What a hook does between `stop` and `start` goes to none.

    `other_cost` gives the time that the op tracer has added so far, which goes to none either.
    """

    def __init__(self, clock: DeviceClock | None, other_cost: Callable[[], float] = float) -> None:
        self.tally: Tally | None = None
        self.added_s = 0.0
        self.switches = 0
        self._clock, self._other_cost = clock, other_cost
        self._started = self._stopped = 0.0

    @property
    def is_on_device(self) -> bool:
        return self._clock is not None

    def stop(self) -> None:
        self._stopped = perf_counter()
        if self.tally is not None:
            self.tally.host_s += max(self._stopped - self._other_cost() - self._started, 0)

    def start(self, tally: Tally | None) -> None:
        if self._clock is not None and tally is not self.tally:
            self._clock.charge(tally)
        self.tally = tally
        self.switches += 1
        now = perf_counter()
        self.added_s += now - self._stopped + UNSEEN_COST_S
        self._started = now - self._other_cost()

    def finish(self, on_complete: Callable[[], None]) -> None:
        """`on_complete` is called once the device's times are in, which may be some steps later."""
        self.stop()
        self.start(None)
        clock, self._clock = self._clock, None
        if clock is None:
            on_complete()
        else:
            clock.call_when_read(on_complete)
