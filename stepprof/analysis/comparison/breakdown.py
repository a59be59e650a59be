"""Where two sides differ: by phase, line, op, kernel, CUDA call and copy."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from pathlib import PurePath
from typing import NamedTuple

import numpy as np

from stepprof.analysis.comparison.result import CostChange, Pair
from stepprof.analysis.ledger import Ledger
from stepprof.analysis.ledger.across import BookedSteps, diff_lines
from stepprof.analysis.sections.section import Amounts
from stepprof.analysis.units import place
from stepprof.recording.frames import Frame, user_frame
from stepprof.recording.model import OUTSIDE, Bools, Rows, Timeline

_DEVICE_COUNTS = {
    "kernels": "kernel launches",
    "syncs": "syncs",
    "allocations": "allocations",
    "copies_to_device": "uploads",
    "copies_to_host": "downloads",
}


class ComparedRun(NamedTuple):
    timeline: Timeline
    kept: Bools | None  # the rows to average over; None for sums over the whole source
    ledger: Ledger | None = None
    amounts: Amounts | None = None  # Those of its sections.


class _Amount(NamedTuple):
    key: Hashable
    name: str
    calls: float | None
    seconds: float | None


def find_changes(before: list[ComparedRun], after: list[ComparedRun]) -> list[CostChange]:
    """A table that some source lacks is left out: not measured is not zero."""
    sides = [[_tabulate(run) for run in side] for side in (before, after)]
    changes = []
    for table in sides[0][0]:
        if not all(table in tables for side in sides for tables in side):
            continue
        if table[0] == "line" and all(map(_is_booked, before + after)):
            found = _diff_ledgers(before, after)
        else:
            old, new = (_average([tables[table] for tables in side]) for side in sides)
            found = _pair_up(table[0], old, new)
        changes += sorted(found, key=_size, reverse=True)
    return changes


def line_key(frame: Frame | None) -> Hashable:
    """What identifies a line in both runs. The edit between them moves line numbers."""
    if frame is None:
        return None
    if frame.source.strip():
        return frame.function, frame.source.strip()
    return PurePath(frame.file).name, frame.line


def _tabulate(run: ComparedRun) -> dict[tuple[str, str], list[_Amount]]:
    """Amounts under their kind and how they were measured."""
    timeline = run.timeline
    steps = 1 if run.kept is None else len(timeline)
    tables = {("phase", ""): _phases(run)} if timeline.phases and len(timeline) else {}
    if len(timeline.samples):
        tables["line", ""] = [] if _is_booked(run) else list(_total_lines(run))
    if timeline.device or len(timeline.calls):
        tables["call", "imported" if timeline.totals else "live"] = list(_calls(run))
    if run.kept is not None and (traced := _traced_ops(timeline)):
        tables["op", "traced"] = traced
    for field, name in _DEVICE_COUNTS.items():
        if (count := getattr(timeline.device_totals, field)) is not None:
            tables["device", name] = [_Amount(name, name, count / steps, None)]
    for kind in ("op", "kernel", "cuda_call", "copy"):
        if totals := timeline.totals.get(kind):
            tables[kind, ""] = [
                _Amount(name, name, calls / steps, None if seconds is None else seconds / steps)
                for name, (calls, seconds) in totals.items()
            ]
    # A section knows in which steps its amounts lie, so they take the place of plain totals.
    for kind, amounts in (run.amounts or {}).items():
        tables[kind, ""] = [_Amount(name, name, *each) for name, each in amounts.items()]
    return tables


def _phases(run: ComparedRun) -> list[_Amount]:
    rows = _untraced(run)
    return [
        _Amount(name, name, None, float(seconds.sum() if rows is None else seconds[rows].mean()))
        for name, seconds in run.timeline.phases.items()
    ]


def _untraced(run: ComparedRun) -> Bools | None:
    """Tracing slows every phase and line of its step."""
    if run.kept is None:
        return None
    rows = run.kept.copy()
    rows[[trace.row for trace in run.timeline.traces]] = False
    return rows if rows.any() else run.kept


def _sum_by(run: ComparedRun, table: Rows, key: str, column: str) -> dict[int, float]:
    rows = _untraced(run)
    if rows is not None:
        table = table[(table["row"] != OUTSIDE) & rows[table["row"]]]
    sums = np.bincount(table[key], np.nan_to_num(table[column])) / (
        1 if rows is None else rows.sum()
    )
    return {int(at): float(sums[at]) for at in np.unique(table[key])}


def _is_booked(run: ComparedRun) -> bool:
    return run.ledger is not None and run.kept is not None


def _diff_ledgers(before: list[ComparedRun], after: list[ComparedRun]) -> Iterator[CostChange]:
    def booked(run: ComparedRun) -> BookedSteps:
        rows = _untraced(run)
        assert run.ledger is not None and rows is not None
        return BookedSteps(run.ledger, np.flatnonzero(rows))

    for old, new in diff_lines(list(map(booked, before)), list(map(booked, after)), line_key):
        assert new.site is not None
        seconds, error_s = Pair(old.seconds, new.seconds), Pair(old.error_s, new.error_s)
        yield CostChange("line", _name_line(new.site), None, seconds, error_s)


def _total_lines(run: ComparedRun) -> Iterator[_Amount]:
    """A source without steps has no ledger. It is a trace, so its stacks were timed."""
    samples = run.timeline.samples
    for stack, seconds in _sum_by(run, samples[samples["thread"] == 0], "stack", "seconds").items():
        if (frame := user_frame(run.timeline.stacks[stack])) is not None:
            yield _Amount(line_key(frame), _name_line(frame), None, seconds)


def _name_line(frame: Frame) -> str:
    return f"{place(frame)} {frame.source.strip() or frame.function}"


def _calls(run: ComparedRun) -> Iterator[_Amount]:
    seconds = _sum_by(run, run.timeline.calls, "site", "seconds")
    for index, count in _sum_by(run, run.timeline.calls, "site", "count").items():
        site = run.timeline.call_sites[index]
        frame = user_frame(site.stack)
        if frame is None and run.timeline.totals:
            continue  # it is among the ops or the CUDA calls already
        name = f"{site.op} at {place(frame)}" if frame else f"{site.op} ({site.kind})"
        key = site.op, site.kind, line_key(frame)
        yield _Amount(key, name, count, seconds[index])


def _traced_ops(timeline: Timeline) -> list[_Amount]:
    """Counts alone: one traced step is too little to time an op by."""
    traces = [each for each in timeline.traces if each.reason == "normal" and not each.truncated]
    return [
        _Amount(op.site.op, op.site.op, op.calls / len(traces), None)
        for trace in traces
        for op in trace.ops
    ]


def _average(runs: list[list[_Amount]]) -> dict[Hashable, _Amount]:
    def mean(values: list[float | None]) -> float | None:
        return None if None in values else sum(filter(None, values)) / len(runs)

    groups = defaultdict(list)
    for amount in (amount for run in runs for amount in run):
        groups[amount.key].append(amount)
    return {
        key: _Amount(
            key,
            same[0].name,
            mean([each.calls for each in same]),
            mean([each.seconds for each in same]),
        )
        for key, same in groups.items()
    }


def _pair_up(
    kind: str, before: dict[Hashable, _Amount], after: dict[Hashable, _Amount]
) -> Iterator[CostChange]:
    def pair(old: float | None, new: float | None) -> Pair | None:
        return None if old is None or new is None else Pair(old, new)

    for key, amount in (before | after).items():
        absent = _Amount(key, amount.name, 0.0, 0.0)
        old, new = before.get(key, absent), after.get(key, absent)
        calls, seconds = pair(old.calls, new.calls), pair(old.seconds, new.seconds)
        yield CostChange(kind, amount.name, calls, seconds)


def _size(change: CostChange) -> tuple[float, ...]:
    return tuple(pair.size if pair else 0.0 for pair in (change.seconds, change.calls))
