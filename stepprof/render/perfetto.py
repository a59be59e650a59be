"""A recording as Chrome trace JSON, which Perfetto opens. Each rank is a process.

Of syncs and copies, and of the phases in a log or in format 1, only each step's totals are known.
The tracks that lay totals out say so in their names.
"""

import itertools
import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from stepprof.analysis.analyze import analyze_recording
from stepprof.analysis.report import Report
from stepprof.errors import StepprofError
from stepprof.recording.frames import Stack, user_frame
from stepprof.recording.model import OUTSIDE, Bools, Ints, Recording, Timeline
from stepprof.render import phrases

TraceEvent = dict[str, Any]

STEPS, FINDINGS, PHASES = "steps", "findings", "phases"
PHASE_TOTALS = "phases (totals, laid end to end)"
CALL_TRACKS = {"host_sync": "syncs", "device_copy": "copies", "cpu_op": "CPU ops"}
TOTALS = " (totals, from the first call)"
_encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode


class Slice(NamedTuple):
    track: str
    name: str
    category: str
    start_s: float
    seconds: float
    args: dict[str, Any]


def write_trace(
    recording: Recording, steps: range | None = None, ranks: range | None = None
) -> Iterator[str]:
    """The file's text, piece by piece, because a long run's would not fit in memory."""
    # The report's own timelines have a rank's restarts joined, and leave other processes out.
    timelines, report = recording.timelines, analyze_recording(recording)
    track_ids = itertools.count(len(timelines) + 1)  # A track's id must not be a process's.
    processes = [
        _list_events(report, timeline, chosen, shift, track_ids)
        for timeline, shift in zip(timelines, _align(timelines), strict=True)
        if ranks is None or timeline.rank in ranks
        if _has_times(timeline, chosen := _choose_rows(timeline, steps))
    ]
    if not processes:
        raise StepprofError(
            "nothing to export: the source has totals but no times. Read it with `stepprof report`"
            if steps is None and ranks is None
            else "nothing to export: the source has no such steps or ranks. Widen the range"
        )
    events = ({**each, "pid": pid} for pid, listed in enumerate(processes, 1) for each in listed)
    texts = enumerate(map(_encode, events))
    lines = (f",{text}\n" if index else f"{text}\n" for index, text in texts)
    return itertools.chain(['{"displayTimeUnit":"ms","traceEvents":[\n'], lines, ["]}\n"])


def _choose_rows(timeline: Timeline, steps: range | None) -> Bools:
    """A mask of the rows, with one more entry at the end for what lies OUTSIDE the steps."""
    if steps is None:
        return np.ones(len(timeline) + 1, bool)
    return np.append((timeline.numbers >= steps.start) & (timeline.numbers < steps.stop), False)


def _has_times(timeline: Timeline, chosen: Bools) -> bool:
    """A summary such as `nsys stats` has calls, but not when they were made."""
    return bool(chosen[:-1].any() or (chosen[OUTSIDE] and timeline.calls["start_s"].any()))


def _align(timelines: list[Timeline]) -> list[float]:
    """What to add to each clock. Ranks' clocks are unrelated, but they end their steps together."""
    shifts, end = [0.0] * len(timelines), 0.0
    for restart in sorted({each.restart for each in timelines}):
        members = {at: each for at, each in enumerate(timelines) if each.restart == restart}
        reference = max(members.values(), key=len)
        offsets = {at: _offset(reference, each) for at, each in members.items()}
        first = min(_extent(each)[0] + offsets[at] for at, each in members.items())
        for at in members:
            shifts[at] = offsets[at] - first + end
        end = max(_extent(each)[1] + shifts[at] for at, each in members.items())
    return shifts


def _offset(reference: Timeline, other: Timeline) -> float:
    _, ours, theirs = np.intersect1d(reference.numbers, other.numbers, return_indices=True)
    if not len(ours):
        return _extent(reference)[0] - _extent(other)[0]
    ends = [each.start_s + each.duration_s for each in (reference, other)]
    return float(np.median(ends[0][ours] - ends[1][theirs]))


def _extent(timeline: Timeline) -> tuple[float, float]:
    events = [event.start_s for event in timeline.events]
    ends = timeline.start_s + timeline.duration_s
    if timeline.open_step is not None:
        ends[-1:] += timeline.open_step.seconds
    times = np.concatenate([timeline.start_s, ends, timeline.calls["start_s"], events])
    times = times[np.isfinite(times)]
    return (float(times.min()), float(times.max())) if len(times) else (0.0, 0.0)


def _list_events(
    report: Report, timeline: Timeline, chosen: Bools, shift: float, track_ids: Iterator[int]
) -> Iterator[TraceEvent]:
    restart = f", restart {timeline.restart}" if timeline.restart else ""
    yield {"ph": "M", "name": "process_name", "args": {"name": f"rank {timeline.rank}{restart}"}}
    rows = np.flatnonzero(chosen[:-1])
    tracks = _Tracks(track_ids)
    steps = _step_slices(report, timeline, rows)
    for each in itertools.chain(steps, _phase_slices(timeline, chosen)):
        yield from tracks.place(each, shift)
    others = [*_event_slices(timeline, chosen), *_call_slices(timeline, chosen)]
    for each in sorted(others, key=lambda each: each.start_s):
        yield from tracks.place(each, shift)
    yield from _counter_events(timeline, rows, shift)


class _Tracks:
    """Slices on one track must not overlap, so one that would goes to a further track."""

    def __init__(self, ids: Iterator[int]) -> None:
        self._lanes: dict[str, list[list[int]]] = {}  # each lane's id, and when it is free
        self._ids = ids

    def place(self, each: Slice, shift: float) -> Iterator[TraceEvent]:
        if not math.isfinite(each.start_s + each.seconds):
            return
        start, end = (round((each.start_s + shift + by) * 1e9) for by in (0, each.seconds))
        lanes = self._lanes.setdefault(each.track, [])
        lane = next((lane for lane in lanes if lane[1] <= start + 2), None)
        if lane is None:
            lane = [next(self._ids), start]
            lanes.append(lane)
            yield {"ph": "M", "name": "thread_name", "tid": lane[0], "args": {"name": each.track}}
        start = max(start, lane[1])  # by a rounding error at most
        lane[1] = max(start, end)
        shape = {"ph": "X", "dur": (end - start) / 1e3} if end > start else {"ph": "i", "s": "t"}
        event = {"name": phrases.plain(each.name), "cat": each.category, "tid": lane[0]}
        yield {**event, **shape, "ts": start / 1e3, **({"args": each.args} if each.args else {})}


def _step_slices(report: Report, timeline: Timeline, rows: Ints) -> Iterator[Slice]:
    findings = _findings_by_step(report, timeline.rank)
    spans = timeline.spans if timeline.spans is not None else np.ones(len(timeline), np.int64)
    lengths = timeline.duration_s * spans
    gaps = np.diff(timeline.start_s, append=np.inf)
    # A log's times are rounded, so its steps may seem to overlap.
    drawn = np.where(gaps > 0, np.minimum(lengths, gaps), lengths)
    for row in rows.tolist():
        number, start = int(timeline.numbers[row]), float(timeline.start_s[row])
        seconds, mean = float(drawn[row]), float(timeline.duration_s[row])
        args = {"step": number, "ms": round(mean * 1e3, 6)}
        args |= {"mean_of_steps": int(spans[row])} if spans[row] > 1 else {}
        yield Slice(STEPS, f"step {number}", "step", start, seconds, args)
        if timeline.intervals is None:
            yield from _phase_totals(timeline, row, int(spans[row]), seconds)
        for name, about in findings.get((number, mean), []):
            yield Slice(FINDINGS, name, "finding", start, seconds, about)


def _phase_totals(timeline: Timeline, row: int, steps: int, seconds: float) -> Iterator[Slice]:
    at = start = float(timeline.start_s[row])
    for name, column in timeline.phases.items():
        part = min(float(column[row] * steps), start + seconds - at)
        if part > 1e-8:
            yield Slice(PHASE_TOTALS, name, "phase", at, part, {})
            at += part


def _phase_slices(timeline: Timeline, chosen: Bools) -> Iterator[Slice]:
    if timeline.intervals is None:
        return
    names = list(timeline.phases)
    for interval in timeline.intervals[chosen[timeline.intervals["row"]]]:
        row, phase, offset_s, seconds = interval.item()
        start = float(timeline.start_s[row]) + offset_s
        yield Slice(PHASES, names[phase], "phase", start, seconds, {})


def _findings_by_step(report: Report, rank: int) -> dict[tuple[int, float], list[tuple[str, Any]]]:
    """By a step's number and time. Where restarts repeat a number, it means the slowest."""
    by_step = defaultdict(list)
    for timeline in (each for each in report.recording.timelines if each.rank == rank):
        for finding in (each for each in report.findings if each.rank in (None, rank)):
            args = {"cause": finding.cause, **_site((finding.site,) if finding.site else ())}
            entry, left = (phrases.title(finding, report), args), Counter(finding.steps)
            rows = np.flatnonzero(np.isin(timeline.numbers, finding.steps))
            for row in rows[np.argsort(-timeline.duration_s[rows])]:
                number = int(timeline.numbers[row])
                left[number] -= 1
                if left[number] >= 0:
                    by_step[number, float(timeline.duration_s[row])].append(entry)
    return by_step


def _event_slices(timeline: Timeline, chosen: Bools) -> Iterator[Slice]:
    for event in timeline.events:
        if chosen[event.row] and event.kind != "update":  # An update only marks the loop's place.
            args = _site(event.stack) | (
                {"detail": phrases.plain(event.detail)} if event.detail else {}
            )
            yield Slice(event.kind, event.kind, event.kind, event.start_s, event.seconds, args)
    step = timeline.open_step
    if step is not None and len(timeline) and chosen[len(timeline) - 1]:
        start = float(timeline.start_s[-1] + timeline.duration_s[-1])
        yield Slice(STEPS, "unfinished step", "step", start, step.seconds, _site(step.stack))


def _call_slices(timeline: Timeline, chosen: Bools) -> Iterator[Slice]:
    sites = [_site(site.stack) for site in timeline.call_sites]
    for call in timeline.calls[chosen[timeline.calls["row"]]]:
        site = timeline.call_sites[call["site"]]
        figures = {name: float(call[name]) for name in ("count", "bytes", "waited_s", "idle_s")}
        args = sites[call["site"]] | {name: n for name, n in figures.items() if 0 < n < np.inf}
        args |= {"in_a_step": False} if call["row"] == OUTSIDE else {}
        track = CALL_TRACKS.get(site.kind, site.kind) + TOTALS
        seconds = float(np.nan_to_num(call["seconds"]))
        yield Slice(track, site.op, site.kind, float(call["start_s"]), seconds, args)


def _counter_events(timeline: Timeline, rows: Ints, shift: float) -> Iterator[TraceEvent]:
    for name, column in timeline.counters.items():
        known = rows[np.isfinite(column[rows])]
        if not column[known].any():
            continue
        changed = known[np.diff(column[known], prepend=np.nan) != 0]
        for start, value in zip(timeline.start_s[changed], column[changed], strict=True):
            time = round(float(start + shift) * 1e6, 3)
            yield {"ph": "C", "name": name, "ts": time, "args": {"value": float(f"{value:.7g}")}}


def _site(stack: Stack) -> dict[str, Any]:
    frame = user_frame(stack)
    if frame is None:
        return {}
    texts = {"site": phrases.location(frame), "code": frame.source}
    return {key: phrases.plain(text) for key, text in texts.items() if text}
