"""Steps that gave OneFlow more to do: a graph to compile, or more ops than usual."""

from collections.abc import Iterator

import numpy as np

from stepprof.analysis.causes import evaluation, inputs
from stepprof.analysis.contrast import Claim, Contrast, Explanation
from stepprof.analysis.queueing import is_asynchronous, waited_in_reads
from stepprof.analysis.run import Run
from stepprof.analysis.units import counted, duration
from stepprof.recording.frames import user_frame
from stepprof.recording.model import Floats, Ints, OpTrace, TracedOp


def claim_compilation(contrast: Contrast) -> Iterator[Claim]:
    if not contrast.run.timeline.settings.get("asynchronous"):
        return
    seconds = contrast.take(contrast.extra(_seconds_by_row(contrast.run, "compile")))

    def explain(units: Ints) -> Explanation:
        event = contrast.events(units, "compile")[-1]
        return Explanation(
            f"The first call of the nn.Graph {event.detail} compiled it, which took "
            f"{duration(event.seconds)}.",
            "make each graph once and keep it; call it before the loop to pay there.",
            event.stack,
        )

    yield Claim("recompile", seconds, explain, seconds)


def claim(contrast: Contrast) -> Iterator[Claim]:
    """A wait that every step makes is longer because of the work before it, not its own line."""
    run = contrast.run
    if not run.timeline.settings.get("asynchronous"):
        return
    seconds = contrast.take(_longer_waits(contrast))
    if not seconds.any():
        return
    contrast.explained_wait = seconds
    work = Contrast(run, contrast.rows, seconds, contrast.reference if contrast.pooled else None)
    yield from evaluation.claim_device(work)
    yield from map(_without_line, inputs.claim(work))
    for trace in () if contrast.pooled else run.slow_traces:
        yield from _claim_extra_ops(work, trace)
    rest = work.take(work.left)

    def explain(units: Ints) -> Explanation:
        return Explanation(
            f"The queued work took {duration(rest[units].mean())} longer than usual. The host "
            "only waited for it, where it always does.",
            "trace one of these steps with --trace-steps to see the time of each op.",
        )

    yield Claim("device_slow" if run.timeline.device else "unknown", rest, explain, rest)


def _longer_waits(contrast: Contrast) -> Floats:
    run, calls = contrast.run, contrast.run.calls
    normal = calls[np.isin(calls["row"], contrast.reference)]
    steps = np.bincount(normal["site"], minlength=len(run.timeline.call_sites))
    routine = calls[(steps > len(contrast.reference) / 2)[calls["site"]]]
    syncs = run.counter("held_s") * (not is_asynchronous(run))
    waits = np.bincount(routine["row"], routine["waited_s"], len(run.timeline)) + syncs
    # Evaluation's first read also waits for the training steps that were still queued.
    evaluating = np.maximum(waited_in_reads(run) + syncs, run.counter("evaluation_s"))
    evaluating -= _seconds_by_row(run, "backlog")
    return contrast.extra(np.where(run.counter("evaluation_calls") > 0, evaluating, waits))


def _seconds_by_row(run: Run, kind: str) -> Floats:
    seconds = np.zeros(len(run.timeline))
    for event in run.timeline.events:
        if event.kind == kind and event.row >= 0:
            seconds[event.row] += event.seconds
    return seconds


def _without_line(found: Claim) -> Claim:
    """The samples are on the line that waited."""
    explain = found.explain
    found.explain = lambda units: explain(units)._replace(stack=())
    return found


def _claim_extra_ops(work: Contrast, trace: OpTrace) -> Iterator[Claim]:
    ops = _extra_ops(work.run, trace)
    beats = [rhythm.rows for rhythm in work.run.detection.rhythms if trace.row in rhythm.rows]
    if not ops or not beats:
        return
    seconds = work.take(work.left * np.isin(work.rows, np.concatenate(beats)))
    top = max(ops, key=lambda op: op.bytes)

    def explain(units: Ints) -> Explanation:
        return Explanation(
            f"These steps queue {counted(sum(op.calls for op in ops), 'op')} that normal steps do "
            f"not, and their work took {duration(seconds[units].mean())} longer. The largest "
            f"results come from {top.site.op.removeprefix('oneflow.')} on this line.",
            "make this work cheaper, or do it less often.",
            top.site.stack,
        )

    yield Claim("user_code", seconds, explain, seconds)


def _extra_ops(run: Run, trace: OpTrace) -> list[TracedOp]:
    normal = run.normal_trace
    if normal is None or normal.truncated:
        return []
    usual = {tuple(frame for frame in op.site.stack if frame.user) for op in normal.ops}
    return [
        op
        for op in trace.ops
        if user_frame(op.site.stack)
        and not op.explicit
        and tuple(frame for frame in op.site.stack if frame.user) not in usual
    ]
