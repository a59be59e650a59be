"""Evaluations, saves and logging that a log or a table tells of, and may have timed."""

from dataclasses import replace

import numpy as np

from stepprof.analysis.detection import Detection, Series, detect, find_rhythms
from stepprof.recording.model import Bools, Floats, Timeline

KINDS = ("evaluation", "checkpoint", "logging")
MIN_MARKS = 3
MIN_SIGMAS = 4.0
MIN_SLOWER_SHARE = 0.75  # Of the marked rows.
MIN_RUN_SHARE = 0.005
SHORT_SHARE = 0.85  # Of a normal step.


def is_logged(timeline: Timeline) -> bool:
    """Recordings and traces know the model's phases. A log knows a wait for data at most."""
    return "forward" not in timeline.phases and not timeline.stacks and not timeline.counters


def marked_rows(timeline: Timeline, kind: str) -> Bools:
    marked = np.zeros(len(timeline), bool)
    marked[[each.row for each in timeline.events if each.kind == kind and each.row >= 0]] = True
    return marked


def timed_seconds(timeline: Timeline, kind: str) -> Floats:
    """What the file's own timers measured, for each step of each row."""
    events = [each for each in timeline.events if each.kind == kind and is_logged(timeline)]
    rows = np.array([each.row for each in events], np.int64)
    seconds = timeline.sum_by_row(rows, np.array([each.seconds for each in events]))
    return seconds if timeline.spans is None else seconds / timeline.spans


def refine(found: Detection, series: Series, timeline: Timeline) -> Detection:
    """Look again at the steps of a log, with what is known about logs."""
    if not is_logged(timeline):
        return found
    is_far_below = found.baseline_s - series.duration_s > MIN_SIGMAS * found.noise_s
    short = is_far_below & (series.duration_s < SHORT_SHARE * found.baseline_s)
    if short.any() and any(each.faint for each in found.rhythms):
        # A short step, such as an epoch's last batch, makes the others of its fold look slow.
        series = replace(series, ignore=short | ~series.reliable())
        found = detect(series)
    return _with_marked_stalls(found, series, timeline)


def _with_marked_stalls(found: Detection, series: Series, timeline: Timeline) -> Detection:
    """A pause is diluted in a row of many steps. The file's marks say which rows to look at."""
    told = np.zeros(len(series), bool)
    told[np.concatenate([found.slow, *(each.rows for each in found.rhythms)])] = True
    marks = [marked_rows(timeline, kind) & ~found.warmup for kind in KINDS]
    marks = [each for each in marks if each.sum() >= MIN_MARKS and each.mean() <= 0.6]
    marks = [each for each in marks if told[each].mean() < MIN_SLOWER_SHARE]
    if not marks:
        return found
    # Rows that are only a little slower have raised the baseline, so it is found without them.
    calm = detect(replace(series, ignore=np.any(marks, axis=0) | ~series.reliable()))
    weights = np.ones(len(series)) * (1 if series.spans is None else series.spans)
    excess, stalled = series.duration_s - calm.baseline_s, np.zeros(len(series), bool)
    for marked in marks:
        slower = marked & (excess > MIN_SIGMAS * calm.noise_s)
        share = (excess * weights)[slower].sum() / (series.duration_s @ weights)
        if slower.sum() >= MIN_SLOWER_SHARE * marked.sum() and share >= MIN_RUN_SHARE:
            stalled |= slower
    if not stalled.any():
        return found
    slow = np.union1d(calm.slow, np.flatnonzero(stalled & ~calm.warmup))
    faint = [each for each in calm.rhythms if each.faint]
    return replace(calm, slow=slow, rhythms=find_rhythms(series, slow, excess[slow]) + faint)
