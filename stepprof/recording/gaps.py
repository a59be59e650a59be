"""Leaves out the steps that damage has taken spans from, so that a gap is not taken for a stall."""

from dataclasses import replace

import numpy as np

from stepprof.recording.model import Floats, Table
from stepprof.steps import calls
from stepprof.steps.spans import Spans, Steps

NEIGHBOURS = 50
WHOLE_STEP_RATIO = 1.5  # A step that hides a lost one takes about twice the usual time, or more.


def without_gaps(steps: Steps, spans: Spans, table: Table, gaps: list[float]) -> tuple[Steps, str]:
    """The steps that are whole, and a sentence on the others.

    `table` holds the spans as they were written. Each gap is the latest end before some damage.
    """
    if not (gaps and len(steps)):
        return steps, ""
    since = np.unique(gaps)
    firsts = np.searchsorted(steps.end, since, "right")
    ends = np.searchsorted(steps.start, _resumed_at(table, since), "right")
    seconds = steps.end - steps.start
    span_counts = steps.sum_by_row(steps.rows(spans.start), np.ones(len(spans)))
    kept, uncounted = np.ones(len(steps), bool), np.zeros(len(steps) + 1, np.int64)
    for time, first, end in zip(since.tolist(), firsts.tolist(), ends.tolist(), strict=True):
        near = np.r_[max(first - NEIGHBOURS, 0) : first, end : min(end + NEIGHBOURS, len(steps))]
        if first >= end or not len(near):
            kept[first:end] = False
            continue
        usual_s = float(np.median(seconds[near]))
        is_usual = span_counts[first] == np.median(span_counts[near])
        if end - first == 1 and is_usual and seconds[first] < WHOLE_STEP_RATIO * usual_s:
            continue  # What was lost held no span, as a batch of a loader's worker does not.
        if kept[first] and np.isfinite(time) and usual_s > 0:
            fitting = round(float(seconds[first:end].sum() / seconds[near].mean()))
            uncounted[end] += max(fitting - (end - first), 0)
        kept[first:end] = False
    if kept.all():
        return steps, ""
    is_announced = bool((spans.kind == calls.NUMBERED).any())
    numbers = steps.numbers if is_announced else steps.numbers + np.cumsum(uncounted)[:-1]
    before = np.cumsum(np.append(0, kept))
    whole = replace(
        steps,
        start=steps.start[kept],
        end=steps.end[kept],
        numbers=numbers[kept],
        later_loops=sorted({int(before[row]) for row in steps.later_loops} - {0, int(before[-1])}),
    )
    row = int(kept.argmin())
    where = f"after step {numbers[row - 1]}" if row else "at the start"
    if np.count_nonzero(np.diff(np.append(True, kept).astype(int)) < 0) > 1:
        where += " and in later gaps"
    sentence = f"The steps {where} are missing"
    if row:
        sentence += f", {seconds[~kept].sum():.2f} s in all"
    if is_announced or not kept[row:].any():
        return whole, f"{sentence}."
    return whole, f"{sentence}, so the numbers of later steps may be off."


def _resumed_at(table: Table, since: Floats) -> Floats:
    """For each gap, the time from which every span is known again."""
    table = table[np.argsort(table["end"], kind="stable")]
    following = np.searchsorted(table["end"], since, "right")
    start, end = (np.append(table[name], np.inf)[following] for name in ("time", "end"))
    # A span that began before the gap may have had others inside it.
    return np.where(start >= since, start, end)
