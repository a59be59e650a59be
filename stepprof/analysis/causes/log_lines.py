"""Evaluation, checkpoint and logging lines of an imported file that coincide with its spikes."""

from collections.abc import Iterator

import numpy as np

from stepprof.analysis.causes import evaluation
from stepprof.analysis.contrast import Claim, Contrast, Explanation
from stepprof.recording.model import Bools, Event, Ints

FIXES = {
    "evaluation": evaluation.FIX,
    "checkpoint": "save less often, or write the checkpoint in the background.",
    "logging": "log less often or less data.",
}
MAX_CHANCE = 0.01


def claim(contrast: Contrast) -> Iterator[Claim]:
    run = contrast.run
    if run.live or contrast.steady:
        return
    found = {}
    for kind in FIXES:
        events = [event for event in run.timeline.events if event.kind == kind and event.row >= 0]
        if events and (near := _coincident(contrast, events)).any():
            found[kind] = near
    for kind, near in found.items():
        others = [other for other in found if other != kind and (found[other] & near).any()]
        yield _claim(contrast, kind, near, others)


def _coincident(contrast: Contrast, events: list[Event]) -> Bools:
    """The units within a row of an event, if that is too often to be chance."""
    count = len(contrast.run.timeline)
    marked = np.unique([event.row for event in events])
    near_event, near_slow = _widen(marked, count), _widen(contrast.rows, count)
    hits = int(near_slow[marked].sum())
    chance = min(near_event.mean(), near_slow.mean()) ** hits * (
        len(contrast.rows) if hits == 1 else 1
    )
    significant = hits >= len(marked) / 2 and chance <= MAX_CHANCE and near_event.mean() < 0.75
    return (contrast.value(near_event.astype(float)) > 0.5) & significant


def _widen(rows: Ints, count: int) -> Bools:
    mask = np.zeros(count, bool)
    mask[np.clip(rows[:, None] + (-1, 0, 1), 0, count - 1)] = True
    return mask


def _claim(contrast: Contrast, kind: str, near: Bools, others: list[str]) -> Claim:
    def explain(units: Ints) -> Explanation:
        rows = _widen(contrast.rows_of(units), len(contrast.run.timeline))
        events = [
            e for e in contrast.run.timeline.events if e.kind == kind and e.row >= 0 and rows[e.row]
        ]
        evidence = f"The file shows {kind} at each of these steps"
        evidence += f', such as "{events[0].detail}".' if events and events[0].detail else "."
        if others:
            evidence += f" It shows {' and '.join(others)} there too, which may share the time."
        return Explanation(evidence, FIXES[kind], events[0].stack if events else ())

    return Claim(kind, contrast.take(contrast.left * near), explain)
