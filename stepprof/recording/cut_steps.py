"""Makes a `Timeline` out of steps that were cut before they were written, as in format 1."""

import numpy as np

from stepprof.recording.format import MAX_PHASE_NAMES, MORE_PHASES
from stepprof.recording.model import PHASES, Timeline
from stepprof.recording.records import Contents


def read_cut_steps(contents: Contents) -> Timeline:
    timeline = _apply_corrections(contents)
    if len(timeline):
        _add_named_phases(timeline, contents)
        _add_device_times(timeline, contents)
    return timeline


def _apply_corrections(contents: Contents) -> Timeline:
    """Steps were written before the loop's shape was known, and dropped or joined by notes."""
    rows = contents.tables["steps"]
    if (np.diff(rows["time"]) < 0).any():
        rows = rows[np.argsort(rows["time"], kind="stable")]
    dropped_until = max((at for (at,) in contents.notes["drop"]), default=-np.inf)
    rows = rows[np.searchsorted(rows["time"], dropped_until) :]
    opens = np.ones(len(rows), bool)
    for since, until in contents.notes["join"]:
        first = np.searchsorted(rows["time"], since, "right")
        opens[max(first, 1) : np.searchsorted(rows["time"], until, "left")] = False
    firsts = np.flatnonzero(opens)
    columns = {name: rows[name].astype(float) for name in (rows.dtype.names or ())[1:]}
    if len(firsts) < len(rows):
        columns = {name: np.add.reduceat(column, firsts) for name, column in columns.items()}
    return Timeline(
        numbers=np.arange(len(firsts), dtype=np.int64),
        start_s=rows["time"][firsts],
        duration_s=columns.pop("duration_s"),
        phases={name: columns.pop(name) for name in PHASES[:-1]},
        counters=columns,
    )


def _add_device_times(timeline: Timeline, contents: Contents) -> None:
    device = contents.tables["device"]
    if len(device):
        rows = timeline.rows_at(device["time"])
        measured = timeline.sum_by_row(rows, np.ones(len(rows))) > 0
        for name in (device.dtype.names or ())[1:]:
            sums = timeline.sum_by_row(rows, device[name])
            timeline.counters[name] = np.where(measured, sums, np.nan)


def _add_named_phases(timeline: Timeline, contents: Contents) -> None:
    table, named = contents.tables["phases"], contents.notes["phase"]
    rows = timeline.rows_at(table["time"])
    masks = [(name, table["phase"] == number) for number, name in named[:MAX_PHASE_NAMES]]
    if more := [number for number, _ in named[MAX_PHASE_NAMES:]]:
        masks.append((MORE_PHASES, np.isin(table["phase"], more)))
    timeline.phases["other"] = np.zeros(len(timeline))
    for name, mask in masks:
        seconds = timeline.sum_by_row(rows, table["seconds"] * mask)
        timeline.phases[name] = timeline.phases.get(name, 0) + seconds
    timeline.phases["other"] += timeline.duration_s - sum(timeline.phases.values())
