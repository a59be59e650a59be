"""Steps that gave OneFlow more to do: a graph to compile, or more ops than usual."""

from collections.abc import Iterator

import numpy as np

from stepprof.analysis.causes import evaluation, inputs
from stepprof.analysis.contrast import Claim, Contrast, Explanation, total
from stepprof.analysis.detection import Rhythm
from stepprof.analysis.queueing import waited_in_calls
from stepprof.analysis.run import Run
from stepprof.analysis.units import counted, duration
from stepprof.recording.frames import Stack
from stepprof.recording.model import Floats, Ints, OpTrace, TracedOp

MIN_OP_SHARE = 0.25  # of the extra time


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
    waits, evaluating = _longer_waits(contrast)
    seconds = contrast.take(np.maximum(waits, evaluating))
    if not seconds.any():
        return
    contrast.explained_wait = np.minimum(waits, seconds)
    work = Contrast(run, contrast.rows, seconds, contrast.reference if contrast.pooled else None)
    yield from evaluation.claim_device(work)
    yield from map(_without_line, inputs.claim(work))
    for trace in () if contrast.pooled else run.timeline.traces:
        yield from _claim_extra_ops(work, trace)
    rest = work.take(work.left)

    def explain(units: Ints) -> Explanation:
        return Explanation(
            f"The queued work took {duration(rest[units].mean())} longer than usual. The host "
            "only waited for it, where it always does.",
            "trace one of these steps with --trace-steps to get the op and its line.",
        )

    yield Claim("device_slow" if run.timeline.device else "unknown", rest, explain, rest)


def _longer_waits(contrast: Contrast) -> tuple[Floats, Floats]:
    """The extra waiting that extra work explains, and all the time that evaluation took."""
    run, calls = contrast.run, contrast.run.calls
    normal = calls[np.isin(calls["row"], contrast.reference)]
    steps = np.bincount(normal["site"], minlength=len(run.timeline.call_sites))
    routine = calls[(steps > len(contrast.reference) / 2)[calls["site"]]]
    syncs = run.counter("held_s") * (not run.timeline.runs_ahead)
    waits = run.timeline.sum_by_row(routine["row"], routine["waited_s"]) + syncs
    # Evaluation's first read also waits for the training steps that were still queued.
    backlog, evaluated = _seconds_by_row(run, "backlog"), run.counter("evaluation_calls") > 0
    waits = np.where(evaluated, waited_in_calls(run.timeline) + syncs - backlog, waits)
    sampled = total(contrast.by_place("evaluation"), contrast.left)
    evaluating = np.maximum(contrast.extra("evaluation_s"), sampled) - contrast.extra(backlog)
    return contrast.extra(waits), evaluating * (contrast.extra("evaluation_calls") >= 1)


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
    """A traced step stands for the others on its beat."""
    beats = [each.rows for each in work.run.detection.rhythms if _is_on_beat(trace.row, each)]
    ops = _extra_ops(work.run, trace)
    on_beat = np.isin(work.rows, np.concatenate(beats)) if beats else np.zeros(0, bool)
    if not ops or not on_beat.any():
        return
    is_timed = trace.reason != "slow"
    top = max(ops, key=lambda op: op.seconds if is_timed else op.bytes)
    if is_timed:  # it speaks only for steps whose extra time it could account for
        on_beat &= top.seconds >= MIN_OP_SHARE * work.left
    seconds = work.take(work.left * on_beat)

    def explain(units: Ints) -> Explanation:
        name = top.site.op.removeprefix("oneflow.")
        if is_timed:
            found = f"In a traced one, {name} on this line took {duration(top.seconds)}."
        else:
            found = (
                f"They queue {counted(sum(op.calls for op in ops), 'op')} that normal steps do "
                f"not; {name} on this line has the largest results."
            )
        return Explanation(
            f"These steps' queued work took {duration(seconds[units].mean())} longer. {found}",
            "make this work cheaper, or do it less often.",
            top.site.stack,
        )

    yield Claim("user_code", seconds, explain, seconds)


def _is_on_beat(row: int, rhythm: Rhythm) -> bool:
    """Waiting for each op takes the stall out of a step, so it may not be among the rows."""
    gaps = np.abs(rhythm.rows - row)
    return bool(((gaps == 0) | (np.abs(gaps - rhythm.period) < 0.5)).any())


def _extra_ops(run: Run, trace: OpTrace) -> list[TracedOp]:
    def lines(op: TracedOp) -> Stack:
        return tuple(frame for frame in op.site.stack if frame.user)

    normal = run.normal_trace
    if normal is None or normal.truncated:
        return []
    usual = {lines(op) for op in normal.ops} if normal is not trace else set()
    return [op for op in trace.ops if lines(op) and not op.explicit and lines(op) not in usual]
