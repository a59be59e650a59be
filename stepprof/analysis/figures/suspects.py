"""The suspect-op report: syncs, copies, CPU-placed ops and allocations, by line and by cost."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from stepprof.analysis.run import Run
from stepprof.analysis.run.queueing import timed_ops
from stepprof.recording.frames import Frame, user_frame
from stepprof.recording.model import OUTSIDE, CallSite, DeviceTotals, OpTrace, Timeline, TracedOp

MAX_LISTED = 200
MAX_COSTLIEST = 20
Key = tuple[str, str, str | None, Frame | str | None]


@dataclass
class Suspect:
    """One op at one line. The figures are for the whole source where it has no steps.

    It names a module and shapes only if all its calls have those.
    """

    op: str
    kind: str
    device: str
    site: Frame | None
    calls_per_step: float
    seconds_per_step: float | None
    bytes_per_step: float | None = None
    direction: str | None = None
    shapes: str = ""
    module: str = ""
    origin: Frame | None = None  # For an upload, the line that made the tensor on the CPU.
    # It is the host's "wait" or "launch", or the op's own "work".
    time_is: str = "wait"
    share_of_steps: float = 1.0  # Those that call it. The other figures are means over all steps.
    traced_step: int | None = None  # The one step that it was measured in, if not in all.


def find_suspects(timeline: Timeline, run: Run | None) -> list[Suspect]:
    """`run` is None for a source without steps, whose figures are then totals."""
    found = _timed_calls(timeline, run)
    if run is not None:
        if run.normal_trace is not None:
            _add_traced(found, run, run.normal_trace, 1.0)
        for trace in run.slow_traces:
            _add_traced(found, run, trace, len(run.detection.slow) / len(timeline))
        for suspect in found.values():
            if suspect.op == "backward":  # It is timed whole, but waits only for device work.
                work = float(run.counter("device_s").mean())
                suspect.seconds_per_step = min(suspect.seconds_per_step or 0, work)
    _keep_labels_that_hold(found, timeline)
    _charge_uploads_to_origins(list(found.values()))
    ranked = sorted(found.values(), key=lambda each: (-(each.seconds_per_step or 0), each.kind))
    return ranked[:MAX_LISTED]


def costliest_ops(run: Run, suspects: list[Suspect]) -> list[Suspect]:
    """A traced step's ops. One that is a suspect too has the suspect's row instead of its own."""
    trace = run.normal_trace or next(iter(run.timeline.traces), None)
    if trace is None:
        return []
    known = {_identify(each): each for each in suspects}
    ops = [known[key] for key in dict.fromkeys(_key(op.site) for op in trace.ops) if key in known]
    ops += _list_rows(run, trace, [op for op in trace.ops if _key(op.site) not in known])
    return sorted(ops, key=lambda op: -(op.seconds_per_step or 0))[:MAX_COSTLIEST]


def slow_step_ops(run: Run) -> list[Suspect]:
    """What a traced slow step ran that the normal one did not."""
    if run.normal_trace is None or run.normal_trace.truncated:
        return []
    usual = {(op.site.op, user_frame(op.site.stack)) for op in run.normal_trace.ops}
    extra: dict[tuple[Key, str, str], Suspect] = {}
    for trace in run.slow_traces:
        ops = [op for op in trace.ops if (op.site.op, user_frame(op.site.stack)) not in usual]
        extra |= {(_identify(op), op.module, op.shapes): op for op in _list_rows(run, trace, ops)}
    return sorted(extra.values(), key=lambda op: -(op.seconds_per_step or 0))[:MAX_COSTLIEST]


def live_device_totals(run: Run) -> DeviceTotals:
    """Only traced steps show hidden syncs. Each stands for all the normal or all the slow steps."""
    timeline = run.timeline
    if timeline.device is None:
        return DeviceTotals()
    repeats = _syncs_per_call(timeline.traces)
    counts = np.bincount(timeline.calls["site"], timeline.calls["count"], len(timeline.call_sites))
    calls = [
        (s, n * repeats.get(_key(s), 1)) for s, n in zip(timeline.call_sites, counts, strict=True)
    ]
    normal = run.normal_trace.ops if run.normal_trace is not None else []
    calls += [(op.site, op.syncs * len(timeline)) for op in normal if not op.explicit]
    known = {_key(op.site) for op in normal}
    slow = {_key(op.site): op for trace in run.slow_traces for op in trace.ops if not op.explicit}
    calls += [
        (op.site, op.syncs * len(run.detection.slow)) for k, op in slow.items() if k not in known
    ]
    return DeviceTotals(
        syncs=round(sum(count for site, count in calls if site.kind != "allocator")),
        allocations=round(run.counter("device_allocs").sum()) if run.has("device_allocs") else None,
        copies_to_host=round(sum(count for site, count in calls if site.direction == "to_host")),
        copies_to_device=round(
            sum(count for site, count in calls if site.direction == "to_device")
        ),
        idle_fraction=run.idle_fraction,
    )


def _key(site: CallSite) -> Key:
    return site.op, site.kind, site.direction, user_frame(site.stack) or site.module


def _identify(op: Suspect) -> Key:
    return op.op, op.kind, op.direction, op.site or op.module


def _entry(found: dict[Key, Suspect], site: CallSite) -> Suspect:
    suspect = found.setdefault(
        _key(site), Suspect(site.op, site.kind, site.device, user_frame(site.stack), 0.0, 0.0)
    )
    suspect.direction = site.direction
    suspect.time_is = "work" if site.kind == "cpu_op" else "wait"
    suspect.shapes = suspect.shapes or site.shapes
    suspect.module = suspect.module or site.module
    suspect.origin = suspect.origin or user_frame(site.origin)
    return suspect


def _add(suspect: Suspect, calls: float, seconds: float, moved: float) -> None:
    suspect.calls_per_step += float(calls)
    known = suspect.seconds_per_step is not None and np.isfinite(seconds)
    suspect.seconds_per_step = (suspect.seconds_per_step or 0) + float(seconds) if known else None
    if moved > 0:
        suspect.bytes_per_step = (suspect.bytes_per_step or 0) + float(moved)


def _timed_calls(timeline: Timeline, run: Run | None) -> dict[Key, Suspect]:
    calls, steps = timeline.calls, 1
    if run is not None:
        counted = ~run.detection.warmup if run.live else ~run.stub
        calls = calls[(calls["row"] != OUTSIDE) & counted[calls["row"]]]
        steps = max(int(counted.sum()), 1)
    sums = [
        np.bincount(calls["site"], calls[name], len(timeline.call_sites)) / steps
        for name in ("count", "seconds", "bytes")
    ]
    repeats = _syncs_per_call(timeline.traces)
    found: dict[Key, Suspect] = {}
    for site, count, seconds, moved in zip(timeline.call_sites, *sums, strict=True):
        if count:
            _add(_entry(found, site), count * repeats.get(_key(site), 1), seconds, moved)
    if run is not None:
        keys = {key: number for number, key in enumerate(found)}
        key_of_site = np.array([keys.get(_key(site), -1) for site in timeline.call_sites], np.int64)
        pairs = np.unique(key_of_site[calls["site"]] * len(timeline) + calls["row"])
        calling = np.bincount(pairs[pairs >= 0] // len(timeline), minlength=len(keys))
        for suspect, count in zip(found.values(), calling.tolist(), strict=True):
            suspect.share_of_steps = count / steps
    return found


def _syncs_per_call(traces: list[OpTrace]) -> dict[Key, float]:
    """How often one call syncs. Printing a tensor, for example, does so several times."""
    return {
        _key(op.site): op.syncs / op.calls for trace in traces for op in trace.ops if op.explicit
    }


def _add_traced(found: dict[Key, Suspect], run: Run, trace: OpTrace, share: float) -> None:
    """The traced step stands for this share of the steps. What is known already is not added."""
    known = set(found) if trace is not run.normal_trace else set()
    for op in trace.ops:
        if op.explicit:
            if _key(op.site) in found:
                _entry(found, op.site)
        elif op.site.kind != "op" and _key(op.site) not in known:
            is_new, suspect = _key(op.site) not in found, _entry(found, op.site)
            _add(suspect, (op.syncs or op.calls) * share, op.seconds * share, op.bytes * share)
            suspect.share_of_steps = share
            if is_new:
                suspect.traced_step = int(run.timeline.numbers[trace.row])


def _keep_labels_that_hold(found: dict[Key, Suspect], timeline: Timeline) -> None:
    """A line may call an op in several modules, or with several shapes."""
    traced = (part.site for trace in timeline.traces for op in trace.ops for part in _split(op))
    for site in (*timeline.call_sites, *traced):
        if (suspect := found.get(_key(site))) is not None:
            if site.module not in ("", suspect.module):
                suspect.module = ""
            if site.shapes not in ("", suspect.shapes):
                suspect.shapes = ""


def _charge_uploads_to_origins(suspects: list[Suspect]) -> None:
    """Making a tensor on the CPU also costs the upload that it forces."""
    makers: dict[Frame | None, Suspect] = {}
    for each in suspects:
        if each.kind == "cpu_op" and each.origin is None:
            makers.setdefault(each.site, each)
    for upload in suspects:
        maker = makers.get(upload.origin) if upload.origin and upload.kind != "cpu_op" else None
        if maker is not None:
            maker.seconds_per_step = (maker.seconds_per_step or 0) + (upload.seconds_per_step or 0)


def _split(op: TracedOp) -> Iterable[TracedOp]:
    return op.parts or [op]


def _list_rows(run: Run, trace: OpTrace, ops: list[TracedOp]) -> list[Suspect]:
    """There is a row for each op, line, module and set of shapes."""
    found: dict[tuple[str, str], dict[Key, Suspect]] = defaultdict(dict)
    for part in (part for op in ops for part in _split(op)):
        row = _entry(found[part.site.module, part.site.shapes], part.site)
        _add(row, part.calls, part.seconds, part.bytes)
        row.traced_step = int(run.timeline.numbers[trace.row])
        if row.kind == "op":
            row.time_is = "launch" if _is_only_launched(run, trace, row.device) else "work"
    return [row for rows in found.values() for row in rows.values()]


def _is_only_launched(run: Run, trace: OpTrace, device: str) -> bool:
    settings = run.timeline.settings
    if settings.get("asynchronous"):  # OneFlow's tracer waits for each op, where it can.
        return trace.reason == "slow" or not timed_ops(run)
    return device != "cpu" and not settings.get("launch_blocking")
