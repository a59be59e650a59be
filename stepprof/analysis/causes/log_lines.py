"""Evaluation, checkpoint and logging lines of an imported file that coincide with its spikes."""

from functools import partial

import numpy as np

from stepprof.analysis.causes import evaluation
from stepprof.analysis.deltas import Case, Explanation, Pile
from stepprof.analysis.diff import Diff
from stepprof.recording.model import Bools, Event, Ints

FIXES = {
    "evaluation": evaluation.FIX,
    "checkpoint": "save less often, or write the checkpoint in the background.",
    "logging": "log less often or less data.",
}
MAX_CHANCE = 0.01


def take(pile: Pile) -> None:
    diff, run = pile.diff, pile.diff.run
    if run.live:
        return
    found = {}
    for kind in FIXES:
        events = [event for event in run.timeline.events if event.kind == kind and event.row >= 0]
        if events and (near := _coincident(diff, events)).any():
            found[kind] = near
    for kind, near in found.items():
        others = [other for other in found if other != kind and (found[other] & near).any()]
        pile.take(near[:, None] & diff.is_plain, kind, partial(_explain, kind, others))


def _coincident(diff: Diff, events: list[Event]) -> Bools:
    """The units within a row of an event, if that is too often to be chance."""
    count = len(diff.run.timeline)
    marked = np.unique([event.row for event in events])
    near_event, near_slow = _widen(marked, count), _widen(diff.rows, count)
    hits = int(near_slow[marked].sum())
    chance = min(near_event.mean(), near_slow.mean()) ** hits * (len(diff.rows) if hits == 1 else 1)
    significant = hits >= len(marked) / 2 and chance <= MAX_CHANCE and near_event.mean() < 0.75
    return (diff.now(near_event.astype(float)) > 0.5) & significant


def _widen(rows: Ints, count: int) -> Bools:
    mask = np.zeros(count, bool)
    mask[np.clip(rows[:, None] + (-1, 0, 1), 0, count - 1)] = True
    return mask


def _explain(kind: str, others: list[str], case: Case) -> Explanation:
    timeline = case.run.timeline
    near = _widen(case.rows, len(timeline))
    events = [e for e in timeline.events if e.kind == kind and e.row >= 0 and near[e.row]]
    evidence = f"The file shows {kind} at each of these steps"
    evidence += f', such as "{events[0].detail}".' if events and events[0].detail else "."
    if others:
        evidence += f" It shows {' and '.join(others)} there too, which may share the time."
    return Explanation(evidence, FIXES[kind], events[0].stack if events else ())
