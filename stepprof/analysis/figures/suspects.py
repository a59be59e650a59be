"""The suspect-op report: syncs, copies, CPU-placed ops and allocations, by line and by cost."""

from dataclasses import dataclass

import numpy as np

from stepprof.analysis.run import Run
from stepprof.recording.frames import Frame, user_frame
from stepprof.recording.model import OUTSIDE, CallSite, DeviceTotals, OpTrace, Timeline, TracedOp

MAX_LISTED = 200
MAX_COSTLIEST = 20
Key = tuple[str, str, str | None, Frame | str | None]


@dataclass
class Suspect:
    """One op at one line. The figures are for the whole source where it has no steps."""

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


def find_suspects(timeline: Timeline, run: Run | None) -> list[Suspect]:
    """`run` is None for a source without steps, whose figures are then totals."""
    found = _timed_calls(timeline, run)
    if run is not None:
        normal = run.normal_trace.ops if run.normal_trace is not None else []
        _add_traced(found, normal, 1.0)
        share = len(run.detection.slow) / len(timeline)
        for trace in run.slow_traces:
            _add_traced(
                found, [op for op in trace.ops if op.explicit or _key(op.site) not in found], share
            )
        for suspect in found.values():
            if suspect.op == "backward":  # It is timed whole, but waits only for device work.
                work = float(run.counter("device_s").mean())
                suspect.seconds_per_step = min(suspect.seconds_per_step or 0, work)
    _charge_uploads_to_origins(list(found.values()))
    ranked = sorted(found.values(), key=lambda each: (-(each.seconds_per_step or 0), each.kind))
    return ranked[:MAX_LISTED]


def costliest_ops(run: Run, suspects: list[Suspect]) -> list[Suspect]:
    """An op that is a suspect too has the suspect's figures, which are of all steps, not one."""
    trace = run.normal_trace or next(iter(run.timeline.traces), None)
    known = {_identify(each): each for each in suspects}
    ops = [known.get(_identify(op), op) for op in _by_line(trace.ops if trace is not None else [])]
    return sorted(ops, key=lambda op: -(op.seconds_per_step or 0))[:MAX_COSTLIEST]


def slow_step_ops(run: Run) -> list[Suspect]:
    """What a traced slow step ran that the normal one did not."""
    if run.normal_trace is None or run.normal_trace.truncated:
        return []
    usual = {(op.site.op, user_frame(op.site.stack)) for op in run.normal_trace.ops}
    extra: dict[Key, Suspect] = {}
    for trace in run.slow_traces:
        ops = [op for op in trace.ops if (op.site.op, user_frame(op.site.stack)) not in usual]
        extra |= {_identify(op): op for op in _by_line(ops)}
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
    return found


def _syncs_per_call(traces: list[OpTrace]) -> dict[Key, float]:
    """How often one call syncs. Printing a tensor, for example, does so several times."""
    return {
        _key(op.site): op.syncs / op.calls for trace in traces for op in trace.ops if op.explicit
    }


def _add_traced(found: dict[Key, Suspect], ops: list[TracedOp], share: float) -> None:
    for op in ops:
        if op.explicit:
            if _key(op.site) in found:
                _entry(found, op.site)
        elif op.site.kind != "op":
            calls = op.syncs or op.calls
            _add(_entry(found, op.site), calls * share, op.seconds * share, op.bytes * share)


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


def _by_line(ops: list[TracedOp]) -> list[Suspect]:
    found: dict[Key, Suspect] = {}
    for op in ops:
        _add(_entry(found, op.site), op.calls, op.seconds, op.bytes)
    return sorted(found.values(), key=lambda op: -(op.seconds_per_step or 0))
