"""Reads the steps that were cut into pieces for the replay."""

from typing import Any

import numpy as np

from stepprof.recording.frames import Stack
from stepprof.recording.model import (
    OUTSIDE,
    CallSite,
    HiddenSync,
    Rows,
    Sketch,
    SketchPiece,
    Timeline,
)

UNTRACED_FIELDS = 8


def add_sketches(
    timeline: Timeline,
    notes: list[list[Any]],
    sites: dict[int, CallSite],
    stacks: dict[int, Stack],
    samples: Rows,
) -> None:
    samples = samples[samples["thread"] == 0] if notes else samples
    for began, end, end_lag_s, rows in notes:
        (row,) = timeline.rows_at(np.array([(began + end) / 2])).tolist()
        if row == OUTSIDE:
            continue
        edges = np.append(began + 1e-6 * np.array([each[3] for each in rows]), end)
        end_lags = [*(1e-6 * each[5] for each in rows[1:]), end_lag_s]
        pieces = [
            _piece(fields, host_s, lag_s, sites, stacks)
            for fields, host_s, lag_s in zip(rows, np.diff(edges).tolist(), end_lags, strict=True)
        ]
        inside = samples[(samples["time"] > began) & (samples["time"] < end)]
        indices = (np.searchsorted(edges, inside["time"]) - 1).tolist()
        seen = zip(indices, inside["stack"].tolist(), inside["seconds"].tolist(), strict=True)
        located = [(index, stacks.get(stack, ()), seconds) for index, stack, seconds in seen]
        timeline.sketches.append(Sketch(row, pieces, len(rows[0]) > UNTRACED_FIELDS, located))


def _piece(
    fields: list[Any],
    host_s: float,
    end_lag_s: float,
    sites: dict[int, CallSite],
    stacks: dict[int, Stack],
) -> SketchPiece:
    phase, site, is_collective = fields[:3]
    call_s, lag_s, span_s, busy_s = (1e-6 * each for each in fields[4:UNTRACED_FIELDS])
    times = host_s, call_s, lag_s, end_lag_s, span_s, busy_s
    launches, added_us, hidden = fields[UNTRACED_FIELDS:][:3] or (0, 0, ())
    syncs = tuple(HiddenSync(stacks.get(n, ()), count, 1e-6 * us) for n, count, us in hidden)
    call = sites.get(site)
    return SketchPiece(phase, call, bool(is_collective), *times, launches, 1e-6 * added_us, syncs)
