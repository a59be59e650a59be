"""Leaves out the steps that damage has taken spans from, so that a gap is not taken for a stall."""

from dataclasses import replace

import numpy as np

from stepprof.recording.model import Bools, Floats, Ints, Rows
from stepprof.recording.records import Contents
from stepprof.steps import calls
from stepprof.steps.finder import SETTLED_STEPS
from stepprof.steps.spans import Spans, Steps

NEIGHBOURS = 50
WHOLE_STEP_RATIO = 1.5  # A step that hides a lost one takes about twice the usual time, or more.


def without_gaps(
    steps: Steps, spans: Spans, contents: Contents, unknown: Floats
) -> tuple[Steps, str]:
    """The steps that are whole, and a sentence on the others.

    `unknown` holds the starts of spans whose notes were lost. Any of them may have begun a step.
    """
    if not (contents.gaps and len(steps)):
        return steps, ""
    kept, guessed = _find_whole_steps(steps, spans, contents)
    rows = np.arange(len(steps))
    kept &= ~np.isin(rows, steps.rows(unknown))
    numbers, are_numbers_known = steps.numbers, True
    if not (spans.kind == calls.NUMBERED).any():
        has_gap = np.isin(rows, steps.rows(np.array(contents.gaps)))
        hidden, are_numbers_known = _count_hidden_steps(steps, kept & ~has_gap, guessed, contents)
        numbers = numbers + hidden
        kept[:-1] &= np.diff(hidden) == 0  # Such a step is made of parts of several.
    if kept.all():
        return replace(steps, numbers=numbers), ""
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
    if len(_stretches(~kept)) > 1:
        where += " and in later gaps"
    sentence = f"The steps {where} are missing"
    if row:
        sentence += f", {(steps.end - steps.start)[~kept].sum():.2f} s in all"
    if are_numbers_known:
        return whole, f"{sentence}."
    return whole, f"{sentence}, so the numbers of later steps, and any period, may be off."


def _find_whole_steps(steps: Steps, spans: Spans, contents: Contents) -> tuple[Bools, Ints]:
    """Which steps no gap touches, and how many steps seem by their time to hide before each."""
    since = np.unique(contents.gaps)
    firsts = np.searchsorted(steps.end, since, "right")
    ends = np.searchsorted(steps.start, _resumed_at(contents.tables["spans"], since), "right")
    seconds = steps.end - steps.start
    span_counts = steps.sum_by_row(steps.rows(spans.start), np.ones(len(spans)))
    kept, hidden = np.ones(len(steps), bool), np.zeros(len(steps) + 1, np.int64)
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
            hidden[end] += max(fitting - (end - first), 0)
        kept[first:end] = False
    return kept, np.cumsum(hidden)[:-1]


def _count_hidden_steps(
    steps: Steps, is_intact: Bools, guessed: Ints, contents: Contents
) -> tuple[Ints, bool]:
    """How many steps the gaps hide before each step, and whether all of that is known.

    After a gap, capture's own count is ahead of ours by the steps in it. A guess from the gap's
    time is wrong wherever the gap held a stall, so it serves only where there is no count.
    """
    ahead = _lead_of_capture(steps, contents.tables["step_counts"])
    starts_in_gap = min(contents.gaps) < steps.start[0]
    hidden, is_known, ahead_at_start = guessed.copy(), True, 0
    for first, end in _stretches(is_intact):
        own = ahead[first:end][np.isfinite(ahead[first:end])]
        follows_gap = first > 0 or starts_in_gap
        if not len(own):
            is_known &= not follows_gap
        elif follows_gap:
            hidden[first:] += int(np.median(own)) - ahead_at_start - hidden[first]
        elif end + np.median(own) >= SETTLED_STEPS:  # Before that, capture may still recount.
            ahead_at_start = int(np.median(own))
    return np.maximum.accumulate(np.maximum(hidden, 0)), is_known


def _lead_of_capture(steps: Steps, counts: Rows) -> Floats:
    """For each step, capture's number for it minus its row. NaN where that is not known."""
    rows = steps.rows(counts["time"])
    ahead = np.full(len(steps) + 1, np.nan)  # The extra entry is where NO_STEP goes.
    # Capture may take a call for a new step and then correct itself, so the lowest count holds.
    np.fmin.at(ahead, rows, counts["step"] - rows)
    ahead = ahead[:-1]
    changes = np.abs(np.diff(ahead[np.isfinite(ahead)]))
    # It counted other steps than these if, say, the recording was cut again by another name.
    return ahead if len(changes) and not np.median(changes) else np.full(len(steps), np.nan)


def _stretches(flags: Bools) -> list[list[int]]:
    """The first row and the end of each stretch of true flags."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False))
    return [edges[at : at + 2].tolist() for at in range(0, len(edges), 2)]


def _resumed_at(table: Rows, since: Floats) -> Floats:
    """For each gap, the time from which every span is known again."""
    table = table[np.argsort(table["end"], kind="stable")]
    following = np.searchsorted(table["end"], since, "right")
    start, end = (np.append(table[name], np.inf)[following] for name in ("time", "end"))
    # A span that began before the gap may have had others inside it.
    return np.where(start >= since, start, end)
