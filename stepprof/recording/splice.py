"""Makes one timeline out of rows of several."""

from collections import defaultdict
from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple, TypeVar

import numpy as np

from stepprof.recording.frames import Stack
from stepprof.recording.intervals import join_intervals
from stepprof.recording.model import OUTSIDE, Bools, CallSite, Floats, Ints, Rows, Timeline

Key = TypeVar("Key", Stack, CallSite)


class Piece(NamedTuple):
    """One that has all of a timeline's rows also brings what happened outside them."""

    timeline: Timeline
    rows: Ints
    targets: Ints  # where those rows go
    shift_s: float = 0.0  # from its clock to the new timeline's


def splice(pieces: list[Piece]) -> Timeline:
    """The targets must cover each row once. What is not by row comes from the first piece."""
    size = sum(len(piece.rows) for piece in pieces)

    def column(parts: list[Floats | None], absent: float = 0.0) -> Floats:
        joined = np.full(size, absent)
        for piece, part in zip(pieces, parts, strict=True):
            if part is not None:
                joined[piece.targets] = part[piece.rows]
        return joined

    sources = [piece.timeline for piece in pieces]
    phases = dict.fromkeys(name for each in sources for name in each.phases)
    counters = dict.fromkeys(name for each in sources for name in each.counters)
    spliced = replace(
        sources[0],
        numbers=column([each.numbers.astype(float) for each in sources]).astype(np.int64),
        start_s=column([piece.timeline.start_s + piece.shift_s for piece in pieces]),
        duration_s=column([each.duration_s for each in sources]),
        phases={name: column([each.phases.get(name) for each in sources]) for name in phases},
        counters={
            name: column([each.counters.get(name) for each in sources], np.nan) for name in counters
        },
        quoted_files=sorted({file for each in sources for file in each.quoted_files}),
        events=[],
        traces=[],
        intervals=None,
        timed_steps=[],
        sketches=[],
        entries=[],
    )
    if any(each.spans is not None for each in sources):
        spans = [None if each.spans is None else each.spans.astype(float) for each in sources]
        spliced.spans = column(spans, 1).astype(np.int64)
    _splice_tables(spliced, pieces)
    return spliced


def concatenate(timelines: list[Timeline], shifts_s: list[float]) -> Timeline:
    firsts = accumulate(map(len, timelines), initial=0)
    joined = splice(
        [
            Piece(each, np.arange(len(each)), first + np.arange(len(each)), shift_s)
            for each, first, shift_s in zip(timelines, firsts, shifts_s, strict=False)
        ]
    )
    joined.intervals = join_intervals(timelines, list(joined.phases))
    return joined


def _splice_tables(spliced: Timeline, pieces: list[Piece]) -> None:
    stacks: dict[Stack, int] = {}
    sites: dict[CallSite, int] = {}
    samples, calls, waits = [], [], []
    tables: dict[str, list[Rows]] = defaultdict(list)
    for source, rows, targets, shift_s in pieces:
        moved = np.full(len(source) + 1, OUTSIDE)  # the extra entry is where OUTSIDE goes
        moved[rows] = targets
        kept = np.append(moved[:-1] != OUTSIDE, len(rows) == len(source))
        samples.append(_move(source.samples, kept, moved, "stack", source.stacks, stacks))
        calls.append(_move(source.calls, kept, moved, "site", source.call_sites, sites))
        # The extra entry is where a wait without a stack goes.
        waits.append(_move(source.collectives, kept, moved, "stack", [*source.stacks, ()], stacks))
        calls[-1]["start_s"] += shift_s
        for name, table in source.tables.items():
            tables[name].append(_move(table, kept, moved, "stack", [*source.stacks, ()], stacks))
            tables[name][-1]["time"] += shift_s
        spliced.events += [
            event._replace(row=int(moved[event.row]), start_s=event.start_s + shift_s)
            for event in source.events
            if kept[event.row]
        ]
        spliced.traces += [
            replace(trace, row=int(moved[trace.row])) for trace in source.traces if kept[trace.row]
        ]
        spliced.timed_steps += [
            step._replace(row=int(moved[step.row])) for step in source.timed_steps if kept[step.row]
        ]
        spliced.entries += [
            each._replace(row=int(moved[each.row])) for each in source.entries if kept[each.row]
        ]
        spliced.sketches += [
            each._replace(row=int(moved[each.row])) for each in source.sketches if kept[each.row]
        ]
    spliced.collectives = np.concatenate(waits)
    spliced.tables = {name: np.concatenate(parts) for name, parts in tables.items()}
    spliced.stacks, spliced.samples = list(stacks), np.concatenate(samples)
    spliced.call_sites, spliced.calls = list(sites), np.concatenate(calls)


def _move(
    table: Rows, kept: Bools, moved: Ints, key: str, known: list[Key], shared: dict[Key, int]
) -> Rows:
    table = table.compress(kept[table["row"]])
    table["row"] = moved[table["row"]]
    if key not in (table.dtype.names or ()):
        return table
    used, inverse = np.unique(table[key], return_inverse=True)
    numbers = [shared.setdefault(known[each], len(shared)) for each in used]
    table[key] = np.array(numbers, dtype=np.int64)[inverse]
    return table
