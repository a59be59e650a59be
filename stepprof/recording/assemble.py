"""Builds a `Timeline` from a file's time-stamped tables and notes."""

from collections import defaultdict
from typing import Any

import numpy as np

from stepprof.recording.frames import Frame, Stack
from stepprof.recording.model import (
    CALL,
    MEMORY_LEVELS,
    OUTSIDE,
    PHASES,
    SAMPLE,
    CallSite,
    Event,
    Ints,
    OpenStep,
    OpTrace,
    SkippedCheck,
    Table,
    Timeline,
    TracedOp,
)
from stepprof.recording.records import Contents

_RUNNING_TOTAL_TABLES = ("host", "machine", "allocator")
_INFO = ("framework", "device", "step_source", "rank", "world_size")


def assemble_timeline(contents: Contents) -> Timeline:
    timeline = _steps(contents)
    timeline.rank = contents.header["rank"]
    timeline.world_size = contents.header["world_size"]
    for (info,) in contents.notes["info"]:
        for key, value in info.items():
            if key in _INFO:
                setattr(timeline, key, value)
            else:
                timeline.settings[key] = value
    timeline.restart = contents.header["restart"]
    timeline.skipped = list(dict.fromkeys(SkippedCheck(*n) for n in contents.notes["skipped"]))
    timeline.finished = bool(contents.notes["end"])
    if len(timeline):
        _add_phases(timeline, contents)
        _add_counters(timeline, contents.tables)
        _renumber(timeline, contents.notes["number"])
    _add_stack_data(timeline, contents)
    return timeline


def _steps(contents: Contents) -> Timeline:
    """Apply the corrections that capture made once it understood the loop."""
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


def _rows_at(timeline: Timeline, times: Any) -> Ints:
    if not len(timeline):
        return np.full(len(times), OUTSIDE)
    rows = np.searchsorted(timeline.start_s, times, "right") - 1
    return np.where(times <= timeline.start_s[rows] + timeline.duration_s[rows], rows, OUTSIDE)


def _add_phases(timeline: Timeline, contents: Contents) -> None:
    table = contents.tables["phases"]
    rows = _rows_at(timeline, table["time"])
    own = {
        name: timeline.sum_by_row(rows, table["seconds"] * (table["phase"] == number))
        for number, name in contents.notes["phase"]
    }
    timeline.phases["other"] = np.zeros(len(timeline))
    for name, seconds in own.items():
        timeline.phases[name] = timeline.phases.get(name, 0) + seconds
    timeline.phases["other"] += timeline.duration_s - sum(timeline.phases.values())


def _add_counters(timeline: Timeline, tables: dict[str, Table]) -> None:
    starts, ends = timeline.start_s, timeline.start_s + timeline.duration_s
    for table in (tables[name] for name in _RUNNING_TOTAL_TABLES):
        all_times = np.ascontiguousarray(table["time"])
        for name in (table.dtype.names or ())[1:]:
            times, values = all_times, table[name].astype(float)
            if not (known := np.isfinite(values)).all():
                times, values = times[known], values[known]
            if len(times) < 2:
                continue
            if name in MEMORY_LEVELS:
                timeline.counters[name] = np.interp(ends, times, values)
            elif values.min() == values.max():
                timeline.counters[name] = np.zeros(len(timeline))
            else:
                if (values[1:] < values[:-1]).any():  # the user reset it
                    values = np.append(0, np.cumsum(np.maximum(np.diff(values), 0)))
                timeline.counters[name] = np.interp(ends, times, values)
                timeline.counters[name] -= np.interp(starts, times, values)

    for name, table in (("frozen_s", tables["frozen"]), ("held_s", tables["held"])):
        if len(table):
            rows = _rows_at(timeline, table["time"])
            timeline.counters[name] = timeline.sum_by_row(rows, table[name])

    collections = tables["collections"]
    rows = _rows_at(timeline, collections["time"])
    timeline.counters["gc_s"] += timeline.sum_by_row(rows, collections["gc_s"])

    clocks = tables["clocks"]
    if len(clocks):
        latest = np.maximum(np.searchsorted(clocks["time"], ends) - 1, 0)
        for name in (clocks.dtype.names or ())[1:]:
            timeline.counters[name] = clocks[name][latest].astype(float)

    device = tables["device"]
    if len(device):
        rows = _rows_at(timeline, device["time"])
        measured = timeline.sum_by_row(rows, np.ones(len(rows))) > 0
        for name in (device.dtype.names or ())[1:]:
            sums = timeline.sum_by_row(rows, device[name])
            timeline.counters[name] = np.where(measured, sums, np.nan)


def _renumber(timeline: Timeline, labels: list[list[Any]]) -> None:
    """A trainer's own number for one step carries on to the steps after it."""
    rows = _rows_at(timeline, np.array([at for at, _ in labels]))
    inside = rows != OUTSIDE
    rows, numbers = rows[inside], np.array([number for _, number in labels], np.int64)[inside]
    latest = np.searchsorted(rows, timeline.numbers, "right")
    timeline.numbers += np.append(0, numbers - rows)[latest]


def _add_stack_data(timeline: Timeline, contents: Contents) -> None:
    notes = contents.notes
    frames = {number: Frame(*fields) for number, *fields in notes["frame"]}
    stacks: dict[int, Stack] = {
        number: tuple(frames[each] for each in members if each in frames)
        for number, members in notes["stack"]
    }

    def call_site(fields: list[Any]) -> CallSite:
        site = CallSite(*fields)
        return site._replace(stack=stacks.get(fields[3], ()), origin=stacks.get(fields[7], ()))

    timeline.stacks = list(stacks.values())
    timeline.samples = _link(timeline, contents.tables["samples"], SAMPLE, "stack", list(stacks))
    sites = {number: call_site(fields) for number, *fields in notes["call_site"]}
    timeline.call_sites = list(sites.values())
    timeline.calls = _link(timeline, contents.tables["calls"], CALL, "site", list(sites))

    rows = _rows_at(timeline, np.array([at + seconds / 2 for at, _, seconds, *_ in notes["event"]]))
    timeline.events = [
        Event(int(row), kind, at, seconds, stacks.get(stack, ()), detail)
        for row, (at, kind, seconds, stack, detail) in zip(rows, notes["event"], strict=True)
    ]
    ops = defaultdict(list)
    for at, site, *sums in notes["op"]:
        ops[at].append(TracedOp(call_site(site), *sums))
    rows = _rows_at(timeline, np.array([at for at, *_ in notes["trace"]]))
    timeline.traces = [
        OpTrace(int(row), reason, ops[at], truncated)
        for row, (at, reason, truncated) in zip(rows, notes["trace"], strict=True)
        if row != OUTSIDE
    ]
    if notes["open_step"]:
        began, seconds, stack, unix_time = notes["open_step"][-1]
        if not len(timeline) or began > timeline.start_s[-1]:
            timeline.open_step = OpenStep(seconds, stacks.get(stack, ()), unix_time)


def _link(timeline: Timeline, table: Table, dtype: Any, key: str, known: list[int]) -> Table:
    """Turn times into rows and ids into positions. Ids that damage left undefined are dropped."""
    table = table[np.isin(table[key], known)]
    linked = np.zeros(len(table), dtype)
    for name in set(dtype.names) & set(table.dtype.names or ()):
        linked[name] = table[name]
    if "start_s" in dtype.names:
        linked["start_s"] = table["time"]
    linked["row"] = _rows_at(timeline, table["time"])
    order = np.argsort(known)
    linked[key] = order[np.searchsorted(known, table[key], sorter=order)]
    return linked
