"""What detection reads and returns. A *row* is an index into the arrays of a `Series`."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from stepprof.recording.model import Bools, Floats, Ints


@dataclass
class Series:
    """Step times, with the columns of a `Timeline`."""

    numbers: Ints
    start_s: Floats
    duration_s: Floats
    spans: Ints | None = None
    ignore: Bools | None = None  # rows whose duration is unreliable, as their ops were traced

    def __len__(self) -> int:
        return len(self.duration_s)

    def runs(self) -> list[slice]:
        """The rows of each appended run: one begins wherever the step numbers start again."""
        restarts = np.flatnonzero(np.diff(self.numbers) <= 0) + 1
        edges = [0, *restarts.tolist(), len(self)]
        return [slice(first, end) for first, end in pairwise(edges) if end > first]

    def cut(self, rows: slice) -> "Series":
        return Series(
            self.numbers[rows],
            self.start_s[rows],
            self.duration_s[rows],
            None if self.spans is None else self.spans[rows],
            None if self.ignore is None else self.ignore[rows],
        )

    def reliable(self) -> Bools:
        known: Bools = np.isfinite(self.duration_s) & (self.duration_s >= 0)
        return known if self.ignore is None else known & ~self.ignore


@dataclass
class Rhythm:
    rows: Ints
    period: float  # in step numbers
    period_s: float | None  # only where the stall follows the clock rather than the step count
    faint: bool  # its rows are not individually slow
    p_value: float  # corrected for the periods and phases that were searched


@dataclass
class LevelChange:
    row: int  # the first row of the new level, or of the drift
    end: int  # exclusive
    before_s: float
    after_s: float


@dataclass
class Detection:
    warmup: Bools
    baseline_s: Floats  # the normal step time at each row
    noise_s: Floats  # the standard deviation of normal steps about it
    slow: Ints  # without warm-up
    rhythms: list[Rhythm]
    shifts: list[LevelChange]  # up and down
    drifts: list[LevelChange]  # up only
