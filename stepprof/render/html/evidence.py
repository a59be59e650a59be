"""What was measured in single steps, beside what a normal step has."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from stepprof.analysis.findings.registry import cause_title
from stepprof.analysis.ledger.lines import Line, Lines
from stepprof.analysis.units import counted, duration, place, sampled_duration, size, whole
from stepprof.recording.frames import user_frame
from stepprof.recording.model import Floats, Ints, Rows
from stepprof.render.marked_steps import MarkedRanks, MarkedSteps
from stepprof.render.phrases import plain

MAX_STEPS = 3000  # The shown rank gets this many, and the other ranks share as many again.
MAX_RANKS = 64
MAX_ANALYSED_STEPS = 200_000  # Each further rank has to be analysed and booked as a whole.
MAX_ROWS = 5
MIN_SHARE = 0.02  # A line is listed if it takes this share of the step.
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
    "compiles": ("compilations", whole),
    "new_shapes": ("new input shapes", whole),
    "input_size": ("input elements", whole),
    "faults": ("page faults", whole),
    "written_bytes": ("bytes written", size),
    "device_allocs": ("device allocations", whole),
    "device_frees": ("device releases", whole),
    "device_retries": ("allocation retries", whole),
}
_LEAST = {"faults": 100, "written_bytes": 10_000}  # stepprof itself causes less.

# A name, this step's figure, a normal step's, both as shares of the step, and the line's code.
EvidenceRow = list[Any]


def describe_steps(ranks: MarkedRanks) -> dict[int, dict[int, dict[str, Any]]]:
    """The evidence of some steps, keyed by rank and then by position on the plot's axis."""
    shown = ranks.shown
    if not (shown.timeline.phases or shown.timeline.counters or shown.timeline.events):
        return {}
    at_fault = [ranks.at_fault(finding) for finding in shown.report.findings]
    others = [each for each in dict.fromkeys([*at_fault, *ranks.all]) if each is not shown]
    affordable = min(MAX_RANKS, MAX_ANALYSED_STEPS // len(shown.seconds))
    others = [each for at, each in enumerate(others) if at < affordable or each in at_fault]
    chosen = _choose(shown.marks, shown.seconds, MAX_STEPS)
    described = {shown.timeline.rank: _describe_rows(shown, chosen, shown.positions)}
    for steps in others:
        # A slow step's evidence comes from the rank at fault, since the others only waited.
        its_marks = [number for number, late in enumerate(at_fault, 1) if late is steps]
        blamed = shown.positions[chosen[np.isin(shown.marks[chosen], its_marks)]]
        positions = ranks.line_up(steps)
        rows = _choose(steps.marks, steps.seconds, MAX_STEPS // len(others))
        waited_for = np.isin(positions, [blamed, blamed - 1]) & np.isin(steps.marks, its_marks)
        rows = np.union1d(rows, np.flatnonzero(waited_for))
        described[steps.timeline.rank] = _describe_rows(steps, rows, positions)
    return described


def _describe_rows(steps: MarkedSteps, rows: Ints, positions: Ints) -> dict[int, dict[str, Any]]:
    describer = StepDescriber(steps)
    return {int(positions[row]): describer.describe(row) for row in rows.tolist()}


def _choose(marks: Ints, seconds: Floats, room: int) -> Ints:
    """All steps of a short run. Else each finding's slowest, and some from all over the run."""
    groups = sorted((np.flatnonzero(marks == mark) for mark in np.unique(marks)), key=len)
    chosen = []
    for done, members in enumerate(groups):
        half = max(room // (len(groups) - done) // 2, 1)
        if len(members) > 2 * half:
            slowest = members[np.argsort(-seconds[members])[:half]]
            members = np.union1d(slowest, members[:: -(-len(members) // half)])
        chosen.append(members)
        room -= len(members)
    return np.concatenate(chosen)


class StepDescriber:
    """Sets single steps of one timeline beside its normal step."""

    def __init__(self, steps: MarkedSteps) -> None:
        self._steps, self._timeline = steps, steps.timeline
        timeline, normal = steps.timeline, steps.normal
        self._phases = {name: np.nan_to_num(each) for name, each in timeline.phases.items()}
        self._usual_phases = {name: np.median(each[normal]) for name, each in self._phases.items()}
        self._counters = {n: steps.counter(n) for n in COUNTERS if n in timeline.counters}
        self._usual = {name: np.median(each[normal]) for name, each in self._counters.items()}
        self._calls = steps.run.calls[np.argsort(steps.run.calls["row"], kind="stable")]
        self._call_rows = np.ascontiguousarray(self._calls["row"])
        usual = self._calls[normal[self._call_rows]]
        sums = np.bincount(usual["site"], np.nan_to_num(usual["seconds"]), len(timeline.call_sites))
        self._usual_calls = sums / int(normal.sum())
        self._lines = Lines(steps.ledger, key=lambda line: line[:2])
        self._usual_lines = {line[:2]: line for line in self._lines.of(np.flatnonzero(normal))}
        self._events = defaultdict(list)
        for event in timeline.events:
            if event.kind != "update":  # An update only tells the analysis where the loop is.
                self._events[event.row].append(event)

    def describe(self, row: int) -> dict[str, Any]:
        step_s = max(float(self._timeline.duration_s[row]), 1e-12)
        tables = {
            "Phase": self._list_phases(row, step_s),
            "Unusual counter": self._list_counters(row, step_s),
            "Line (sampled)": self._list_lines(row, step_s),
            "Sync or copy": self._list_calls(row, step_s),
        }
        listed = {title: list(rows) for title, rows in tables.items()}
        return {
            "seconds": _round(self._steps.seconds[row]),
            "usual": _round(self._steps.run.detection.baseline_s[row]),
            "mark": int(self._steps.marks[row]),
            "tables": [[title, rows] for title, rows in listed.items() if rows],
            "notes": [_short(note) for note in self._list_notes(row)],
        }

    def _list_phases(self, row: int, step_s: float) -> Iterator[EvidenceRow]:
        for name, column in self._phases.items():
            if column[row] > 0 and len(self._phases) > 1:
                yield _timed(name, column[row], self._usual_phases[name], step_s)

    def _list_lines(self, row: int, step_s: float) -> Iterator[EvidenceRow]:
        lines = self._lines.of(np.array([row])) if self._timeline.stacks else []
        for line in [each for each in lines if each.site or each.library_site][:MAX_ROWS]:
            frame, text = line.site or line.library_site, _write(line)
            if frame is None or text is None or line.seconds < MIN_SHARE * step_s:
                continue
            inside = line.site and line.library_site
            name = place(frame) + (f" → {inside.function}" if inside else f" in {frame.function}")
            usual = self._usual_lines.get(line[:2], line._replace(seconds=0.0, error_s=0.0))
            cells = _timed(name, line.seconds, usual.seconds, step_s, frame.source)
            cells[1:3] = text, (_write(usual) or "") if usual.seconds else "0"
            yield cells

    def _list_calls(self, row: int, step_s: float) -> Iterator[EvidenceRow]:
        calls = self._calls[slice(*np.searchsorted(self._call_rows, [row, row + 1]))]
        for site in sorted(set(calls["site"]), key=lambda n: -_total(calls, n))[:MAX_ROWS]:
            own, call = calls[calls["site"] == site], self._timeline.call_sites[site]
            frame, moved = user_frame(call.stack), np.nansum(own["bytes"])
            parts = [call.op + (f" at {place(frame)}" if frame else "")]
            parts += [counted(own["count"].sum(), "call"), *([size(moved)] if moved else [])]
            usual, source = self._usual_calls[site], frame.source if frame else ""
            yield _timed(", ".join(parts), _total(calls, site), usual, step_s, source)

    def _list_counters(self, row: int, step_s: float) -> Iterator[EvidenceRow]:
        for name, column in self._counters.items():
            (label, write), value, usual = COUNTERS[name], column[row], self._usual[name]
            least = 0.05 * step_s if write is duration else _LEAST.get(name, 0.5)
            if value > 1.25 * usual and value - usual > least:
                yield [label, write(value), write(usual) if usual else "0"]

    def _list_notes(self, row: int) -> Iterator[str]:
        for event in sorted(self._events.get(row, []), key=lambda each: -each.seconds)[:MAX_ROWS]:
            frame = user_frame(event.stack)
            text = f"Event: {cause_title(event.kind)}"
            text += f" at {place(frame)}" if frame else ""
            text += f", {duration(event.seconds)}" if event.seconds else ""
            yield text + (f" ({event.detail})" if event.detail else "")
        if self._steps.run.traced[row]:
            added = duration(self._timeline.duration_s[row] - self._steps.run.duration[row])
            yield f"Tracing this step's ops added {added}, which the plot leaves out."


def _write(line: Line) -> str | None:
    return sampled_duration(line.seconds, line.error_s)


def _round(seconds: float) -> float:
    return float(f"{np.nan_to_num(seconds):.4g}")


def _total(calls: Rows, site: int) -> float:
    return float(np.nansum(calls["seconds"][calls["site"] == site]))


def _timed(name: str, seconds: float, usual: float, step_s: float, code: str = "") -> EvidenceRow:
    shares = [round(min(float(each) / step_s, 1), 3) for each in (seconds, usual)]
    return [
        _short(name),
        duration(seconds),
        duration(usual) if usual else "0",
        shares,
        plain(code),
    ]


def _short(text: str) -> str:
    return plain(text if len(text) <= MAX_NAME else text[: MAX_NAME - 1] + "…")
