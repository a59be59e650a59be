"""Books each moment of a step to the innermost span that was running."""

import numpy as np

from stepprof.steps.spans import Floats, Ints, Steps

NONE = -1


class Track:
    """Which label holds at each moment, from spans that nest. It is NONE outside all of them."""

    def __init__(self, start: Floats, end: Floats, label: Ints) -> None:
        lasts = end > start
        start, end, label = start[lasts], end[lasts], label[lasts]
        if (start[1:] >= end[:-1]).all():  # Most programs nest nothing, which needs no sorting.
            self.times = np.column_stack([start, end]).ravel()
            self._labels = np.column_stack([label, np.full(len(label), NONE)]).ravel()
        else:
            self.times, self._labels = _innermost(start, end, label)

    def at(self, times: Floats) -> Ints:
        return np.append(NONE, self._labels)[np.searchsorted(self.times, times, "right")]


def label_stretches(steps: Steps, base: Track, over: Track) -> tuple[Floats, Ints, Ints]:
    """The times at which anything changes, and the step and the label between each two.

    Where `over` has a label, it hides that of `base`.
    """
    cuts = np.concatenate([base.times, over.times, steps.start, steps.end])
    cuts.sort(kind="stable")
    labels = base.at(cuts[:-1])
    if len(over.times):
        hiding = over.at(cuts[:-1])
        labels = np.where(hiding == NONE, labels, hiding)
    return cuts, steps.rows(cuts[:-1]), labels


def seconds_by_label(steps: Steps, base: Track, over: Track, count: int) -> Floats:
    """Labels by steps."""
    cuts, rows, labels = label_stretches(steps, base, over)
    booked = (labels != NONE) & (rows >= 0)
    keys = (labels * len(steps) + rows)[booked]
    sums = np.bincount(keys, np.diff(cuts)[booked], count * len(steps))
    return sums.astype(float, copy=False).reshape(count, len(steps))


def _innermost(start: Floats, end: Floats, label: Ints) -> tuple[Floats, Ints]:
    times = np.concatenate([end, start])  # At one time, a span ends before another starts.
    order = np.argsort(times, kind="stable")
    opens = order >= len(start)
    depth = np.cumsum(np.where(opens, 1, -1))
    positions, labels = np.arange(len(order)), np.full(len(order), NONE)
    for level in range(1, int(depth.max()) + 1):
        is_here = depth == level
        latest = np.maximum.accumulate(np.where(is_here & opens, positions, 0))
        labels[is_here] = label[order[latest[is_here]] - len(start)]
    return times[order], labels
