"""Joins a run's sketches into the pieces of one step, cut at its hidden syncs too."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from difflib import SequenceMatcher
from typing import NamedTuple

import numpy as np

from stepprof.recording.frames import Frame, Stack, user_frame
from stepprof.recording.model import PHASES, Bools, CallSite, Sketch, SketchPiece, Timeline

S_FOR_EACH_LAUNCH = 25e-6  # It is assumed of the host where no traced step tells.
BULK_BYTES = 4096  # Making a tensor of more data than this takes time of its own.
_TIMES = slice(SketchPiece._fields.index("host_s"), SketchPiece._fields.index("launches"))


class Piece(NamedTuple):
    measured: SketchPiece
    lines: dict[Frame | None, float]  # The seconds that were sampled in it.


def join_sketches(timeline: Timeline, normal: Bools) -> list[Piece]:
    """Empty if no normal step was sketched."""
    sketches = _alike([s for s in timeline.sketches if normal[s.row] and not s.is_traced])
    if not sketches:
        return []
    times = np.median([[piece[_TIMES] for piece in each.pieces] for each in sketches], axis=0)
    pieces = [
        piece._replace(**dict(zip(SketchPiece._fields[_TIMES], row, strict=True)))
        for piece, row in zip(sketches[0].pieces, times.tolist(), strict=True)
    ]
    lines: list[dict[Frame | None, float]] = [defaultdict(float) for _ in pieces]
    for index, stack, seconds in (sample for each in sketches for sample in each.samples):
        lines[index][user_frame(stack)] += seconds
    traced = _match_traced(timeline, pieces)
    hidden = HiddenSyncs(timeline, normal, list(traced.values()))
    known_s = sum(
        pieces[n].host_s - pieces[n].call_s for n, each in traced.items() if each.launches
    )
    rate = sum(each.launches for each in traced.values()) / known_s if known_s > 0 else 0
    joined = []
    for index, piece in enumerate(pieces):
        if index in traced:
            parts = list(hidden.split(piece, traced[index]))
        else:
            is_launching = rate or piece.phase != PHASES.index("other")
            count = (piece.host_s - piece.call_s) * (rate or 1 / S_FOR_EACH_LAUNCH)
            parts = [piece._replace(launches=round(count) if is_launching else 0)]
        whole_s = max(sum(each.host_s - each.call_s for each in parts), 1e-12)
        for part in parts:
            share = (part.host_s - part.call_s) / whole_s
            joined.append(Piece(part, {line: s * share for line, s in lines[index].items()}))
    return joined


class HiddenSyncs:
    """Syncs inside ops. A traced step shows where, and normal steps' samples how long."""

    def __init__(self, timeline: Timeline, normal: Bools, traced: list[SketchPiece]) -> None:
        self._counts = Counter(_spot(sync.stack) for each in traced for sync in each.hidden_syncs)
        ops = (op for trace in timeline.traces for op in trace.ops if op.syncs and not op.explicit)
        self._ops = {_spot(op.site.stack): op for op in ops}
        self._seconds: dict[Hashable, float] = defaultdict(float)
        if not self._counts:
            return
        samples = timeline.samples[timeline.samples["thread"] == 0]
        stacks_of_calls = [site.stack for site in timeline.call_sites]
        for table, key, stacks, sign in (
            (samples, "stack", timeline.stacks, 1),
            (timeline.calls, "site", stacks_of_calls, -1),  # A timed call may share the line.
        ):
            table = table[np.append(normal, False)[table["row"]]]
            sums = np.bincount(table[key], table["seconds"], len(stacks)) / normal.sum()
            for stack, seconds in zip(stacks, sums.tolist(), strict=True):
                self._seconds[_spot(stack)] += sign * seconds

    def split(self, piece: SketchPiece, traced: SketchPiece) -> Iterator[SketchPiece]:
        syncs, free_s = traced.hidden_syncs, max(piece.host_s - piece.call_s, 0)
        calls = np.array([self._seconds_of(each.stack) for each in syncs])
        calls *= min(free_s / max(calls.sum(), 1e-12), 1)
        edges = np.array([*(each.host_s for each in syncs), traced.host_s - traced.added_s])
        hosts = np.diff(np.maximum.accumulate(np.append(0, edges - traced.call_s))) + 1e-9
        hosts *= (free_s - calls.sum()) / hosts.sum()
        launches = np.diff([0, *(each.launches for each in syncs), traced.launches]).tolist()
        for index, sync in enumerate(syncs):
            op, host_s = self._ops.get(_spot(sync.stack)), piece.call_s + hosts[index]
            surely_s = max(piece.lag_s - host_s, 0)
            is_bulk = op is not None and op.bytes > BULK_BYTES * op.calls
            wait_s = surely_s if is_bulk else max(calls[index], surely_s)
            yield _ending(piece, host_s, wait_s, launches[index])
            site = CallSite("", "host_sync", "", sync.stack) if op is None else op.site
            piece = piece._replace(call=site, call_s=max(calls[index], wait_s), lag_s=wait_s)
        last = _ending(piece, piece.call_s + hosts[-1], piece.end_lag_s, launches[-1])
        yield last if syncs else piece._replace(launches=traced.launches)

    def _seconds_of(self, stack: Stack) -> float:
        """A backward pass is timed only as a whole, so its samples say nothing of its syncs."""
        op = self._ops.get(spot := _spot(stack))
        if op is None or op.site.op == "backward":
            return 0.0
        return max(self._seconds[spot], 0) / self._counts[spot]


def _ending(piece: SketchPiece, host_s: float, lag_s: float, launches: int) -> SketchPiece:
    span_s = max(host_s + lag_s - piece.lag_s, 0)
    return piece._replace(host_s=host_s, end_lag_s=lag_s, span_s=span_s, launches=launches)


def _spot(stack: Stack) -> Hashable:
    return user_frame(stack), stack[-1:]


def _signature(pieces: list[SketchPiece]) -> tuple[Hashable, ...]:
    return tuple((each.phase, each.call and each.call.stack[-1:]) for each in pieces)


def _alike(sketches: list[Sketch]) -> list[Sketch]:
    """The largest group that has the same pieces, and of equal ones that of the middle length."""
    groups = defaultdict(list)
    for sketch in sketches:
        groups[_signature(sketch.pieces)].append(sketch)
    most = max(map(len, groups.values()), default=0)
    largest = sorted(
        (len(key), n, g) for n, (key, g) in enumerate(groups.items()) if len(g) == most
    )
    return largest[len(largest) // 2][2] if largest else []


def _match_traced(timeline: Timeline, pieces: list[SketchPiece]) -> dict[int, SketchPiece]:
    """The traced step's piece for each of these pieces, where it has one."""
    sketch = next((each for each in reversed(timeline.sketches) if each.is_traced), None)
    if sketch is None:
        return {}
    traced = sketch.pieces
    if any(trace.truncated for trace in timeline.traces if trace.row == sketch.row):
        traced = traced[: max((n for n, each in enumerate(traced) if each.launches), default=0)]
    mine, theirs = _signature(pieces), _signature(traced)
    blocks = [(0, 0, len(theirs))]
    if mine[: len(theirs)] != theirs:
        blocks = [*SequenceMatcher(None, mine, theirs).get_matching_blocks()]
    return {a + n: traced[b + n] for a, b, size in blocks for n in range(size)}
