"""Chooses the steps whose modules are timed, and writes those times down."""

import math
import random
from collections.abc import Callable, Iterator
from time import perf_counter
from typing import Any

from stepprof.capture.adapter import Adapter
from stepprof.capture.device_clock import DeviceClock
from stepprof.capture.journal import Journal
from stepprof.capture.module_clock import ModuleClock
from stepprof.capture.module_names import ModuleName
from stepprof.capture.stopwatch import Stopwatch

FIRST_STEP = 4
# A short run needs several too, so the first few come quickly and may cost more.
EARLY_COUNT, EARLY_GAP, EARLY_SHARE, EARLY_ALLOWANCE_S = 6, 7, 0.01, 0.01
USUAL_GAP, USUAL_SHARE = 50, 0.001
GAP_OF_AGE = 0.05  # A long run needs no more of them than this gives, and its file stays small.
MAX_DEPTH = 64


class TimedSteps:
    def __init__(self, journal: Journal, is_wanted: bool) -> None:
        self.clock: ModuleClock | None = None  # It is None unless a step is being timed.
        self.next_index = FIRST_STEP if is_wanted else math.inf
        self._journal = journal
        self._began = perf_counter()
        self._earliest = self._spent_s = 0.0
        self._count = 0
        self._max_depth = MAX_DEPTH
        self._numbers: dict[ModuleName, int] = {}
        # A fixed gap could always meet the same kind of step.
        self._chance = random.Random(0).random

    def start_again(self, index: int) -> None:
        """What was timed so far has turned out to be no steps, or only parts of one."""
        if index <= FIRST_STEP < self.next_index < math.inf:
            self.next_index, self._count, self._earliest, self._spent_s = FIRST_STEP, 0, 0.0, 0.0

    def is_near(self, index: int) -> bool:
        """Whether each step's start should be heard, so that the next timed one is not missed."""
        is_early = self._count < EARLY_COUNT and self.next_index < math.inf
        return (is_early or index >= self.next_index) and perf_counter() >= self._earliest

    def is_due(self, index: int) -> bool:
        return index >= self.next_index and perf_counter() >= self._earliest

    def start(
        self, adapter: Adapter, device: DeviceClock | None, other_cost: Callable[[], float] = float
    ) -> None:
        self.clock = ModuleClock(adapter, Stopwatch(device, other_cost), self._max_depth)

    def abandon(self) -> None:
        clock, self.clock = self.clock, None
        if clock is not None:
            clock.watch.finish(lambda: None)

    def end(self, index: int, step_start: float) -> float:
        """Returns what timing has added to the step."""
        clock, self.clock = self.clock, None
        if clock is None:
            return 0.0
        if clock.is_overrun:
            self._max_depth = clock.deepest - 1
            clock.watch.finish(lambda: None)
        else:
            clock.watch.finish(lambda: self._journal.note_later(self._notes, step_start, clock))
        added_s = clock.watch.added_s if clock.watch.switches > 1 else 0.0
        self._plan(index, added_s)
        return added_s

    def _plan(self, index: int, added_s: float) -> None:
        self._count += 1
        self._spent_s += added_s
        is_early = self._count < EARLY_COUNT
        gap, share = (EARLY_GAP, EARLY_SHARE) if is_early else (USUAL_GAP, USUAL_SHARE)
        self.next_index = index + round(gap * (0.5 + self._chance()))
        if self._spent_s > EARLY_ALLOWANCE_S or not is_early:
            now = perf_counter()
            self._earliest = now + max(added_s / share, GAP_OF_AGE * (now - self._began))
        if not self._max_depth:
            self.next_index = math.inf
            self._journal.skip("time by module", "the loop calls thousands of modules in a step")

    def _notes(self, step_start: float, clock: ModuleClock) -> Iterator[list[Any]]:
        times = []
        for name, calls, forward, backward in clock.totals() if clock.deepest else ():
            if name not in self._numbers:
                self._numbers[name] = len(self._numbers)
                yield ["module", self._numbers[name], *name]
            times.append([self._numbers[name], calls, *forward.as_note(), *backward.as_note()])
        if times:
            yield ["module_times", step_start, times]
