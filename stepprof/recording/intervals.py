"""Lists when each phase of each step ran."""

import numpy as np

from stepprof.recording.model import INTERVAL, OUTSIDE, Floats, Ints, Rows, Timeline


def list_intervals(timeline: Timeline, cuts: Floats, rows: Ints, phases: Ints) -> Rows:
    """Between two neighbouring `cuts`, the row and the phase stay the same."""
    lasts = np.diff(cuts) > 0
    start, end, rows, phases = cuts[:-1][lasts], cuts[1:][lasts], rows[lasts], phases[lasts]
    edges = np.flatnonzero(
        np.diff(rows, prepend=-2, append=-2) | np.diff(phases, prepend=0, append=0)
    )
    inside = rows[edges[:-1]] != OUTSIDE
    first, last = edges[:-1][inside], edges[1:][inside] - 1
    intervals = np.zeros(len(first), INTERVAL)
    intervals["row"], intervals["phase"] = rows[first], phases[first]
    intervals["offset_s"] = start[first] - timeline.start_s[rows[first]]
    intervals["seconds"] = end[last] - start[first]
    return intervals


def join_intervals(timelines: list[Timeline], phases: list[str]) -> Rows | None:
    """For timelines that are put end to end. It is None if one of them has only totals."""
    parts, first = [np.zeros(0, INTERVAL)], 0
    for timeline in filter(len, timelines):
        if timeline.intervals is None:
            return None
        part = timeline.intervals.copy()
        part["row"] += first
        part["phase"] = np.array([phases.index(name) for name in timeline.phases])[part["phase"]]
        parts.append(part)
        first += len(timeline)
    return np.concatenate(parts)
