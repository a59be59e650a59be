"""The spans of one thread, as columns."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepprof.steps.calls import Call, Place

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]
NO_STEP = -1


@dataclass
class Sightings:
    """Where the sampler saw the thread between two spans, in order of time."""

    time: Floats = field(default_factory=lambda: np.zeros(0))
    places: Sequence[Place] = ()
    # Another thread had held the GIL until then, so this thread may only just have got there.
    is_stale: Bools = field(default_factory=lambda: np.zeros(0, bool))


@dataclass
class Spans:
    """They are in order of start, and an outer one comes before those inside it."""

    calls: Sequence[Call]
    call: Ints  # It indexes `calls`.
    start: Floats
    end: Floats
    value: Floats  # A pass's input size, a loader's workers, or what a mark says.
    sightings: Sightings = field(default_factory=Sightings)
    until: float | None = None  # When the recording ended. It is None for one that has not.

    def __len__(self) -> int:
        return len(self.call)

    @cached_property
    def kind(self) -> NDArray[np.int8]:
        return np.array([each.kind for each in self.calls], np.int8)[self.call]

    @cached_property
    def role(self) -> NDArray[np.int8]:
        return np.array([each.role for each in self.calls], np.int8)[self.call]

    def of_calls(self, facts: Sequence[bool]) -> Bools:
        """From one fact for each call to one for each span."""
        return np.array(facts, bool)[self.call]

    def select(self, which: Any) -> "Spans":
        columns = {name: getattr(self, name)[which] for name in ("call", "start", "end", "value")}
        return replace(self, **columns)


@dataclass
class OtherLoop:
    """A loop before the first step or after the last one, whose turns are not taken for steps."""

    place: Place
    turns: int
    seconds: float
    is_later: bool


@dataclass
class Steps:
    start: Floats
    end: Floats
    numbers: Ints
    description: str = ""
    learns_until: float = -np.inf  # Passes before this time that do not train are evaluation.
    later_loops: list[int] = field(default_factory=list)  # The first step of each.
    other_loops: list[OtherLoop] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.start)

    def since(self, time: float) -> "Steps":
        return self._rows_from(int(np.searchsorted(self.start, time)), len(self))

    def between(self, after: float, until: float) -> "Steps":
        """Those that start after the first time, and have ended by the second."""
        first = int(np.searchsorted(self.start, after, "right"))
        return self._rows_from(first, int(np.sum((self.start < until) & (self.end <= until))))

    def _rows_from(self, first: int, end: int) -> "Steps":
        columns = {name: getattr(self, name)[first:end] for name in ("start", "end", "numbers")}
        later_loops = [row - first for row in self.later_loops if first < row < end]
        return replace(self, later_loops=later_loops, **columns)

    def rows(self, times: Any) -> Ints:
        """The step that each time lies in, or NO_STEP."""
        if not len(self):
            return np.full(len(times), NO_STEP)
        rows = np.searchsorted(self.start, times, "right") - 1
        return np.where(times < self.end[rows], rows, NO_STEP)

    def sum_by_row(self, rows: Ints, amounts: Any) -> Floats:
        return np.bincount(rows - NO_STEP, amounts, len(self) + 1)[1:].astype(float, copy=False)
