"""The two axes along which a stall can repeat: the step count and the clock."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stepprof.analysis.detection.fits import fit_line
from stepprof.analysis.detection.levels import thin
from stepprof.analysis.detection.series import Series
from stepprof.recording.model import Bools, Floats, Ints

MOST_CELLS_PER_ROW = 50
MIN_CLOCK_BEATS = 5
STEADIER = 0.7


@dataclass
class Axis:
    cells: Ints  # of each row
    stride: float  # step numbers in a cell
    origin: int | None = None  # the step number of cell 0, where a cell is one step
    timed: bool = False

    def mark(self, rows: Bools) -> Bools:
        """The cells that these rows cover."""
        if self.timed:
            return np.repeat(rows, np.diff(self.cells, append=self.cells[-1] + 1))
        marked = np.zeros(self.cells[-1] + 1, bool)
        marked[self.cells[rows]] = True
        return marked


def step_axis(run: Series) -> Axis:
    offsets = run.numbers - run.numbers[0]
    gaps = np.diff(offsets)
    usual = int(np.quantile(gaps[:10_000], 0.5, method="lower"))
    stride = int(np.gcd.reduce(gaps))
    # Rows that each time one of many steps keep their own numbers if they are sampled unevenly.
    if run.spans is not None or np.mean(gaps == usual) > 0.8:
        stride = usual
    stride = max(stride, int(offsets[-1] / (MOST_CELLS_PER_ROW * len(run))))
    cells = _make_distinct(np.rint(offsets / stride))
    return Axis(cells, stride, int(run.numbers[0]) if stride == 1 else None)


def clock_axis(run: Series, steps: Axis, rows: Ints, excess_s: Floats) -> Axis | None:
    """Time without the stalls, whose own length would make even random ones look regular.

    None where the steps keep one pace, so that the clock would tell nothing new.
    """
    lengths = np.diff(run.start_s, append=run.start_s[-1])
    lengths[rows] -= excess_s * (1 if run.spans is None else run.spans[rows])
    if not np.isfinite(lengths).all():
        return None
    usual = float(np.median(thin(lengths)))
    if usual <= 0:
        return None
    lengths = np.clip(lengths, 0, MOST_CELLS_PER_ROW * usual)
    pace = [part.mean() for part in np.array_split(np.minimum(lengths, 3 * usual)[:-1], 6)]
    if max(pace) < 1.12 * min(pace):
        return None
    cell_s = max(min(pace), usual / 10) * 0.9
    cells = _make_distinct(np.rint((np.cumsum(lengths) - lengths) / cell_s))
    return Axis(cells, steps.stride * steps.cells[-1] / cells[-1], timed=True)


def find_clock_period(run: Series, rows: Ints) -> float | None:
    """The period in seconds, if these beats are more regular by the clock than by the count."""
    steps, times = run.numbers[rows].astype(np.float64), run.start_s[rows]
    if len(rows) < MIN_CLOCK_BEATS or not np.all(np.diff(times) > 0):
        return None
    gaps = np.diff(steps)
    if np.mean(gaps % np.median(gaps) == 0) > 0.78:
        return None
    by_count, by_clock = _measure_spread(steps), _measure_spread(times)
    if abs(by_count.missed - by_clock.missed) > max(1, len(rows) // 20):
        # Where the pace halves, the wrong axis sees missing beats.
        return by_clock.period if by_clock.missed < by_count.missed else None
    step_s = float(np.nanmedian(thin(np.delete(run.duration_s, rows)))) + 1e-12
    for seconds, count in ((by_clock.gaps, by_count.gaps), (by_clock.grid, by_count.grid)):
        # A timer is read once a step, so it is late by less than one.
        if seconds / step_s < count * (STEADIER if seconds < 0.5 * step_s else STEADIER / 2):
            return by_clock.period
    return None


class _Spread(NamedTuple):
    period: float
    missed: int
    gaps: float  # small for a timer that starts again at each stall
    grid: float  # small for one that does not


def _measure_spread(values: Floats) -> _Spread:
    turns = np.maximum(np.rint(np.diff(values) / np.median(np.diff(values))), 1)
    beats = np.concatenate([[0], np.cumsum(turns)])
    gaps = np.diff(values) / turns
    period, phase = fit_line(beats, values)
    misses = np.abs([gaps - np.median(gaps), (values - period * beats - phase)[1:]])
    trimmed = np.sort(misses)[:, : max(int(0.9 * len(gaps)), 4)]
    return _Spread(period, int(np.sum(turns > 1)), *trimmed.mean(axis=1))


def _make_distinct(cells: Floats) -> Ints:
    rows = np.arange(len(cells))
    return np.maximum.accumulate(cells.astype(np.int64) - rows) + rows
