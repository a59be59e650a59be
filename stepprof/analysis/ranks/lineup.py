"""The ranks of one attempt, side by side by step number. No clock is compared with another.

A *member* is a rank's index in the lineup, which differs from the rank if some are missing. A
*matrix* is indexed by member and has a *column* for each step, with NaN where a rank lacks one.
"""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from stepprof.recording.model import OUTSIDE, Floats, Ints, Timeline, UnreadRanks

Matrix = NDArray[np.float32]


class Lineup:
    def __init__(
        self, timelines: list[Timeline], rows: list[Ints], unread: UnreadRanks | None
    ) -> None:
        """`rows` are those of each timeline that take part. Their numbers rise."""
        self.timelines, self.unread = timelines, unread
        self.ranks = np.array([each.rank for each in timelines])
        self.numbers = np.zeros(0, np.int64)
        numbers = [each.numbers[mine] for each, mine in zip(timelines, rows, strict=True)]
        for mine in numbers:
            if not np.array_equal(mine, self.numbers):
                self.numbers = np.union1d(self.numbers, mine)
        self.rows = np.full((len(timelines), len(self.numbers)), OUTSIDE, np.int32)
        for by_step, mine, theirs in zip(self.rows, rows, numbers, strict=True):
            by_step[np.searchsorted(self.numbers, theirs)] = mine

    def matrix(self, read: Callable[[Timeline], Floats | None]) -> Matrix:
        """What a rank did not measure counts as zero."""
        matrix = np.zeros(self.rows.shape, np.float32)
        for by_step, timeline, rows in zip(matrix, self.timelines, self.rows, strict=True):
            column = read(timeline)
            if column is not None:
                by_step[:] = column[rows]
        matrix[np.isnan(matrix)] = 0
        matrix[self._absent] = np.nan
        return matrix

    def counter(self, name: str) -> Matrix:
        return self.matrix(lambda timeline: timeline.counters.get(name))

    def phase(self, name: str) -> Matrix:
        return self.matrix(lambda timeline: timeline.phases.get(name))

    def surveyed(self, name: str, absent: float = 0.0) -> Floats:
        """A column of `UnreadRanks`, for these steps."""
        if self.unread is None:
            return np.full(len(self.numbers), absent)
        at = np.searchsorted(self.unread.numbers, self.numbers)
        return np.asarray(getattr(self.unread, name).take(at, mode="clip"), float)

    def columns(self, steps: list[int]) -> Ints:
        return np.searchsorted(self.numbers, steps)

    @cached_property
    def _absent(self) -> NDArray[np.bool_]:
        return np.asarray(self.rows == OUTSIDE)


def line_up(attempt: list[Timeline], unread: UnreadRanks | None = None) -> Iterator[Lineup]:
    """A lineup for each stretch of rising step numbers, since a process may train twice."""
    stretches = [
        np.split(np.arange(len(each)), np.flatnonzero(np.diff(each.numbers) <= 0) + 1)
        for each in attempt
    ]
    for index in range(max(map(len, stretches))):
        present = [member for member, mine in enumerate(stretches) if index < len(mine)]
        rows = [stretches[member][index] for member in present]
        yield Lineup([attempt[member] for member in present], rows, unread)


def ahead(matrix: Matrix) -> Matrix:
    """How much more each rank has than the one with the least in that step."""
    return np.asarray(matrix - np.fmin.reduce(matrix, axis=0))


def levels(matrix: Matrix) -> Floats:
    """Each rank's median; 0 for one that has none of these steps."""
    known = (by_step[~np.isnan(by_step)] for by_step in matrix)
    return np.array([np.median(by_step) if len(by_step) else 0 for by_step in known], float)


def above_level(matrix: Matrix) -> Matrix:
    return np.asarray(np.maximum(matrix - levels(matrix).astype(np.float32)[:, None], 0))


def most_of_others(matrix: Matrix) -> Matrix:
    """For each rank, the largest value of any other in that step. Values are not negative."""
    rest = np.nan_to_num(matrix)
    first = rest.argmax(axis=0), np.arange(rest.shape[1])
    others = np.broadcast_to(rest[first], rest.shape).copy()
    rest[first] = 0
    others[first] = rest.max(axis=0)
    return others
