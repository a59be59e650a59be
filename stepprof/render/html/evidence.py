"""What was measured in single steps, beside what a normal step has."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from stepprof.analysis.labels import library_frame
from stepprof.analysis.units import counted, duration, number, place, size
from stepprof.recording.frames import Frame, user_frame
from stepprof.recording.model import OUTSIDE, Floats, Ints, Table
from stepprof.render.html.steps import NORMAL, Ranks, Steps
from stepprof.render.phrases import plain

MAX_STEPS = 3000
MAX_ROWS = 5
MIN_SHARE = 0.02  # of the step, for a line to be listed
MAX_NAME = 200
# The counters worth a look, when they differ from a normal step's.
COUNTERS: dict[str, tuple[str, Callable[[float], str]]] = {
    "gc_s": ("garbage collection", duration),
    "collective_s": ("waiting in collectives", duration),
    "evaluation_s": ("evaluation", duration),
    "loader_start_s": ("starting the loader", duration),
    "device_s": ("device working", duration),
    "thread_cpu_s": ("CPU time of the thread", duration),
    "system_cpu_s": ("CPU time in the kernel", duration),
    "runqueue_s": ("waiting for a core", duration),
    "throttled_s": ("held back by the CPU quota", duration),
    "frozen_s": ("process stood still", duration),
    "compiles": ("compilations", number),
    "new_shapes": ("new input shapes", number),
    "input_size": ("input elements", number),
    "faults": ("page faults", number),
    "written_bytes": ("bytes written", size),
    "device_allocs": ("device allocations", number),
    "device_frees": ("device releases", number),
    "device_retries": ("allocation retries", number),
}
_LEAST = {"faults": 100, "written_bytes": 10_000}  # stepprof's own writes are below this

Row = list[Any]  # name, this step's figure, a normal step's, both as shares of the step, and code
Place = tuple[Frame | None, Frame | None]


def describe_steps(ranks: Ranks, rows: Ints) -> dict[int, dict[str, Any]]:
    """By index into `rows`. A step with a finding is described on the rank at fault."""
    shown = ranks.shown
    if not (shown.timeline.phases or shown.timeline.counters or shown.timeline.events):
        return {}
    witnesses = {shown: Witness(shown)}
    at_fault = [ranks.at_fault(finding) for finding in shown.report.findings]
    described = {}
    for index in _choose(shown.marks[rows], shown.seconds[rows]).tolist():
        steps, row = shown, int(rows[index])
        mark = shown.marks[row]
        if mark > NORMAL and (late := at_fault[mark - 1]) is not shown:
            same = np.flatnonzero(late.timeline.numbers == shown.timeline.numbers[row])
            steps, row = (
                (late, int(same[late.seconds[same].argmax()])) if len(same) else (steps, row)
            )
        if steps not in witnesses:
            witnesses[steps] = Witness(steps)
        rank = steps.timeline.rank if len(ranks.all) > 1 else None
        described[index] = {"rank": rank, **witnesses[steps].describe(row)}
    return described


def _choose(marks: Ints, seconds: Floats) -> Ints:
    """All steps of a short run. Else each finding's slowest, and some from all over the run."""
    groups = sorted((np.flatnonzero(marks == mark) for mark in np.unique(marks)), key=len)
    chosen, room = [], MAX_STEPS
    for done, members in enumerate(groups):
        half = max(room // (len(groups) - done) // 2, 1)
        if len(members) > 2 * half:
            slowest = members[np.argsort(-seconds[members])[:half]]
            members = np.union1d(slowest, members[:: -(-len(members) // half)])
        chosen.append(members)
        room -= len(members)
    return np.concatenate(chosen)


class Witness:
    """Answers for the steps of one timeline."""

    def __init__(self, steps: Steps) -> None:
        self._steps, self._timeline = steps, steps.timeline
        timeline, normal = steps.timeline, steps.normal
        self._phases = {name: np.nan_to_num(each) for name, each in timeline.phases.items()}
        self._usual_phases = {name: np.median(each[normal]) for name, each in self._phases.items()}
        self._counters = {n: steps.counter(n) for n in COUNTERS if n in timeline.counters}
        self._usual = {name: np.median(each[normal]) for name, each in self._counters.items()}
        self._samples = _sort_by_row(timeline.samples[timeline.samples["thread"] == 0])
        self._calls = _sort_by_row(timeline.calls)
        self._usual_calls = self._mean_by(self._calls[1], "site", len(timeline.call_sites))
        self._places = [(user_frame(stack), library_frame(stack)) for stack in timeline.stacks]
        self._events = defaultdict(list)
        for event in timeline.events:
            if event.kind != "update":  # it only tells the analysis where the loop is
                self._events[event.row].append(event)

    def describe(self, row: int) -> dict[str, Any]:
        whole = max(float(self._timeline.duration_s[row]), 1e-12)
        tables = {
            "Phase": self._list_phases(row, whole),
            "Unusual counter": self._list_counters(row, whole),
            "Line (sampled)": self._list_lines(row, whole),
            "Sync or copy": self._list_calls(row, whole),
        }
        listed = {title: list(rows) for title, rows in tables.items()}
        return {
            "tables": [[title, rows] for title, rows in listed.items() if rows],
            "notes": [_short(note) for note in self._list_notes(row)],
        }

    def _list_phases(self, row: int, whole: float) -> Iterator[Row]:
        for name, column in self._phases.items():
            if column[row] > 0 and len(self._phases) > 1:
                yield _timed(name, column[row], self._usual_phases[name], whole)

    def _list_lines(self, row: int, whole: float) -> Iterator[Row]:
        seconds: dict[Place, float] = defaultdict(float)
        for sample in _of_row(self._samples, row):
            seconds[self._places[sample["stack"]]] += sample["seconds"]
        # A sample stands for the time since the one before it, which may be in an earlier step.
        scale = min(whole / (sum(seconds.values()) or 1), 1)
        for where in sorted(seconds, key=lambda each: -seconds[each])[:MAX_ROWS]:
            user, library = where
            frame = user or library
            if frame is not None and seconds[where] * scale > MIN_SHARE * whole:
                inside = f" → {library.function}" if user and library else f" in {frame.function}"
                usual = self._usual_places[where]
                name = place(frame) + inside
                yield _timed(name, seconds[where] * scale, usual, whole, frame.source)

    def _list_calls(self, row: int, whole: float) -> Iterator[Row]:
        calls = _of_row(self._calls, row)
        for site in sorted(set(calls["site"]), key=lambda n: -_total(calls, n))[:MAX_ROWS]:
            own, call = calls[calls["site"] == site], self._timeline.call_sites[site]
            frame, moved = user_frame(call.stack), np.nansum(own["bytes"])
            parts = [call.op + (f" at {place(frame)}" if frame else "")]
            parts += [counted(own["count"].sum(), "call"), *([size(moved)] if moved else [])]
            usual, source = self._usual_calls[site], frame.source if frame else ""
            yield _timed(", ".join(parts), _total(calls, site), usual, whole, source)

    def _list_counters(self, row: int, whole: float) -> Iterator[Row]:
        for name, column in self._counters.items():
            (label, write), value, usual = COUNTERS[name], column[row], self._usual[name]
            least = 0.05 * whole if write is duration else _LEAST.get(name, 0.5)
            if value > 1.25 * usual and value - usual > least:
                yield [label, write(value), write(usual) if usual else "0"]

    def _list_notes(self, row: int) -> Iterator[str]:
        for event in sorted(self._events.get(row, []), key=lambda each: -each.seconds)[:MAX_ROWS]:
            frame = user_frame(event.stack)
            text = f"Event: {event.kind}" + (f" at {place(frame)}" if frame else "")
            text += f", {duration(event.seconds)}" if event.seconds else ""
            yield text + (f" ({event.detail})" if event.detail else "")
        if self._steps.own_s[row]:
            added = duration(self._steps.own_s[row])
            yield f"Tracing this step's ops added {added}, which the plot leaves out."

    @cached_property
    def _usual_places(self) -> dict[Place, float]:
        usual: dict[Place, float] = defaultdict(float)
        means = self._mean_by(self._samples[1], "stack", len(self._places))
        for where, seconds in zip(self._places, means, strict=True):
            usual[where] += seconds
        return usual

    def _mean_by(self, table: Table, key: str, count: int) -> Floats:
        normal = self._steps.normal
        table = table[normal[table["row"]]]
        sums = np.bincount(table[key], np.nan_to_num(table["seconds"]), count)
        return sums / int(normal.sum())


def _sort_by_row(table: Table) -> tuple[Ints, Table]:
    table = table[table["row"] != OUTSIDE]
    table = table[np.argsort(table["row"], kind="stable")]
    return np.ascontiguousarray(table["row"]), table


def _of_row(by_row: tuple[Ints, Table], row: int) -> Table:
    first, end = np.searchsorted(by_row[0], [row, row + 1])
    return by_row[1][first:end]


def _total(calls: Table, site: int) -> float:
    return float(np.nansum(calls["seconds"][calls["site"] == site]))


def _timed(name: str, seconds: float, usual: float, whole: float, code: str = "") -> Row:
    shares = [round(min(float(each) / whole, 1), 3) for each in (seconds, usual)]
    return [
        _short(name),
        duration(seconds),
        duration(usual) if usual else "0",
        shares,
        _short(code),
    ]


def _short(text: str) -> str:
    return plain(text if len(text) <= MAX_NAME else text[: MAX_NAME - 1] + "…")
