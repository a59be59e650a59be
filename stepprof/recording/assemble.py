"""Builds a `Timeline` from a file's time-stamped tables and notes."""

from collections import defaultdict
from typing import Any

import numpy as np

from stepprof.errors import StepprofError
from stepprof.recording.counters import add_counters
from stepprof.recording.cut_steps import read_cut_steps
from stepprof.recording.format import NUMBERS_FOR_EACH_PROCESS
from stepprof.recording.frames import Frame, Stack
from stepprof.recording.inner_times import add_backward_lines, add_module_times, add_workers
from stepprof.recording.model import (
    CALL,
    COLLECTIVE_WAIT,
    OUTSIDE,
    SAMPLE,
    CallSite,
    Event,
    OpenStep,
    OpTrace,
    SkippedCheck,
    Table,
    Timeline,
    TracedOp,
)
from stepprof.recording.records import Contents
from stepprof.recording.sketches import add_sketches
from stepprof.recording.span_steps import SpanSteps

_INFO = ("framework", "device", "step_source", "rank", "world_size")


def assemble_timeline(
    contents: Contents, step_on: str | None = None, with_intervals: bool = False
) -> Timeline:
    stacks, samples = _read_stacks(contents), contents.tables["samples"]
    if not len(contents.tables["steps"]):
        spans = SpanSteps(contents, stacks, step_on)
        timeline, samples = spans.timeline(), spans.relabel_samples(samples)
        timeline.intervals = spans.intervals(timeline) if with_intervals else None
        add_workers(timeline, contents, stacks, spans.training_loaders)
    elif step_on is None:
        timeline = read_cut_steps(contents)
    else:
        raise StepprofError(
            "this recording holds steps that were already cut, as format 1 does, so --step-on "
            "cannot cut it again: record it anew with `stepprof run --step-on`"
        )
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
        add_counters(timeline, contents.tables)
        _renumber(timeline, contents.notes["number"])
    # The workers' stacks are numbered apart, and are none of this process's.
    own_stacks = {n: stack for n, stack in stacks.items() if n < NUMBERS_FOR_EACH_PROCESS}
    _add_stack_data(timeline, contents, own_stacks, samples)
    add_backward_lines(timeline, contents, stacks)
    add_module_times(timeline, contents)
    return timeline


def _read_stacks(contents: Contents) -> dict[int, Stack]:
    frames = {number: Frame(*fields) for number, *fields in contents.notes["frame"]}
    return {
        number: tuple(frames[each] for each in members if each in frames)
        for number, members in contents.notes["stack"]
    }


def _renumber(timeline: Timeline, labels: list[list[Any]]) -> None:
    """A trainer's own number for one step carries on to the steps after it."""
    rows = timeline.rows_at(np.array([at for at, _ in labels]))
    inside = rows != OUTSIDE
    rows, numbers = rows[inside], np.array([number for _, number in labels], np.int64)[inside]
    latest = np.searchsorted(rows, np.arange(len(timeline)), "right")
    timeline.numbers += np.append(0, numbers - timeline.numbers[rows])[latest]


def _add_stack_data(
    timeline: Timeline, contents: Contents, stacks: dict[int, Stack], samples: Table
) -> None:
    notes = contents.notes

    def call_site(fields: list[Any]) -> CallSite:
        site = CallSite(*fields[: len(CallSite._fields)])
        return site._replace(stack=stacks.get(fields[3], ()), origin=stacks.get(fields[7], ()))

    timeline.stacks = list(stacks.values())
    timeline.samples = _link(timeline, samples, SAMPLE, "stack", list(stacks))
    sites = {number: call_site(fields) for number, *fields in notes["call_site"]}
    timeline.call_sites = list(sites.values())
    timeline.calls = _link(timeline, contents.tables["calls"], CALL, "site", list(sites))
    timeline.collectives = _read_collectives(timeline, contents, list(stacks))
    add_sketches(timeline, notes["sketch"], sites, stacks, samples)

    rows = timeline.rows_at(np.array([at + seconds / 2 for at, _, seconds, *_ in notes["event"]]))
    timeline.events += [
        Event(int(row), kind, at, seconds, stacks.get(stack, ()), detail)
        for row, (at, kind, seconds, stack, detail) in zip(rows, notes["event"], strict=True)
    ]
    ops = defaultdict(list)
    for at, site, *sums in notes["op"]:
        ops[at].append(TracedOp(call_site(site), *sums))
    rows = timeline.rows_at(np.array([at for at, *_ in notes["trace"]]))
    timeline.traces = [
        OpTrace(int(row), reason, ops[at], truncated)
        for row, (at, reason, truncated) in zip(rows, notes["trace"], strict=True)
        if row != OUTSIDE
    ]
    if notes["open_step"]:
        began, seconds, stack, unix_time = notes["open_step"][-1]
        if not len(timeline) or began > timeline.start_s[-1]:
            timeline.open_step = OpenStep(seconds, stacks.get(stack, ()), unix_time)


def _read_collectives(timeline: Timeline, contents: Contents, stacks: list[int]) -> Table:
    positions, parts = {number: index for index, number in enumerate(stacks)}, []
    for on_device, name in enumerate(("collectives", "device_collectives")):
        table = contents.tables[name]
        columns, waits = table.dtype.names or (), np.zeros(len(table), COLLECTIVE_WAIT)
        waits["row"], waits["seconds"] = timeline.rows_at(table["time"]), table[columns[1]]
        waits["stack"], waits["on_device"] = -1, on_device
        if "stack" in columns:
            numbers, which = np.unique(table["stack"], return_inverse=True)
            waits["stack"] = np.array([positions.get(n, -1) for n in numbers.tolist()], int)[which]
            waits["kind"] = table["kind"]
        parts.append(waits[waits["row"] != OUTSIDE])
    return np.concatenate(parts)


def _link(timeline: Timeline, table: Table, dtype: Any, key: str, known: list[int]) -> Table:
    """Turn times into rows and ids into positions. Ids that damage left undefined are dropped."""
    table = table[np.isin(table[key], known)]
    linked = np.zeros(len(table), dtype)
    for name in set(dtype.names) & set(table.dtype.names or ()):
        linked[name] = table[name]
    if "start_s" in dtype.names:
        linked["start_s"] = table["time"]
    linked["row"] = timeline.rows_at(table["time"])
    order = np.argsort(known)
    linked[key] = order[np.searchsorted(known, table[key], sorter=order)]
    return linked
