"""Splits collectives into the exchange, which is what the last rank spends, and the waiting."""

import numpy as np

from stepprof.analysis.ranks.lineup import Lineup, Matrix
from stepprof.recording.format import SEND
from stepprof.recording.frames import line_key, user_frame
from stepprof.recording.model import Floats, Ints, Rows, Timeline


def shared_seconds(lineup: Lineup, on_device: bool) -> Floats:
    """The exchange in each step. It is NaN unless all ranks timed the same number of collectives.

    Another rank may be the last in each collective, so the least is taken of each on its own.
    A wait to send or to receive is for another stage's work, and is never an exchange.
    """
    columns, waits = _in_columns(lineup, 0, on_device)
    counts = np.bincount(columns, minlength=len(lineup.numbers))
    least = np.where(waits["kind"] < SEND, waits["seconds"], 0)
    is_known = counts > 0
    for member in range(1, len(lineup.timelines)):
        theirs, waits = _in_columns(lineup, member, on_device)
        is_alike = np.bincount(theirs, minlength=len(counts)) == counts
        is_known &= is_alike
        mine = is_alike[columns]
        least[mine] = np.minimum(least[mine], waits["seconds"][is_alike[theirs]])
    return np.where(is_known, np.bincount(columns, least, len(counts)), np.nan)


def without_transfers(lineup: Lineup, measured: Matrix, on_device: bool) -> Matrix:
    def seconds(timeline: Timeline) -> Floats | None:
        waits = timeline.collectives
        waits = waits[(waits["kind"] >= SEND) & (waits["on_device"] == on_device)]
        return timeline.sum_by_row(waits["row"], waits["seconds"]) if len(waits) else None

    return np.asarray(np.maximum(measured - lineup.matrix(seconds), 0))


def stage_of(timeline: Timeline) -> object:
    """A key that is equal for ranks that do the same work. Only pipeline stages differ."""
    waits = timeline.collectives
    waits = waits[waits["kind"] >= SEND]
    rows, counts = np.unique(waits["row"], return_counts=True)
    timed = np.unique(timeline.collectives["row"])
    if 2 * len(rows) <= len(timed):
        return None
    usual = rows[np.argsort(counts, kind="stable")[len(rows) // 2]]
    stacks, waits = [*timeline.stacks, ()], waits[waits["row"] == usual]
    lines = [line_key(user_frame(stacks[each])) for each in waits["stack"].tolist()]
    modules = {module for step in timeline.timed_steps for module in step.modules}
    return tuple(zip(waits["kind"].tolist(), lines, strict=True)), frozenset(modules)


def _in_columns(lineup: Lineup, member: int, on_device: bool) -> tuple[Ints, Rows]:
    """A rank's waits in order, and the column of each."""
    timeline, rows = lineup.timelines[member], lineup.rows[member]
    columns = np.full(len(timeline) + 1, -1)
    columns[rows] = np.arange(len(rows))
    waits = timeline.collectives[timeline.collectives["on_device"] == on_device]
    waits = waits[columns[waits["row"]] >= 0]
    return columns[waits["row"]], waits
