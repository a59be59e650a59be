"""`cpu_op`, and the syncs and copies hidden in ops, from the traced steps."""

from collections.abc import Iterator

import numpy as np

from stepprof.analysis.causes.device_waits import FIXES, NOTHING_TO_FIX
from stepprof.analysis.contrast import Claim, Contrast, Explanation, total
from stepprof.analysis.grouping import group_places
from stepprof.analysis.run import Place
from stepprof.analysis.units import counted, duration, place
from stepprof.recording.frames import Frame, user_frame
from stepprof.recording.model import Floats, Ints, TracedOp

KINDS = ("cpu_op", "host_sync", "device_copy")
HIDDEN_SYNC_FIX = (
    "avoid results whose size depends on the data: multiply by the mask or use torch.where."
)
MIN_LINE_SHARE = 0.3
ENOUGH_SAMPLED_S = 0.4


def claim(contrast: Contrast) -> Iterator[Claim]:
    """The trace says what the line does; the samples say how long it took in each slow step."""
    ops = [op for trace in contrast.run.timeline.traces for op in trace.ops if not op.explicit]
    for kind in KINDS:
        by_line: dict[Frame | None, list[TracedOp]] = {}
        for op in ops:
            if op.site.kind == kind and op.site.op != "backward":
                by_line.setdefault(user_frame(op.site.stack), []).append(op)
        places = {
            each: seconds
            for each, seconds in contrast.by_place("user_code").items()
            if each.frame is not None
            and each.frame in by_line
            and _fits(by_line[each.frame], seconds)
        }
        for group in group_places(contrast, places):
            seconds = contrast.take(total(group, contrast.left))
            for each, taken in group.items():
                contrast.set_aside(each.frame, taken)
            mine = [op for each in group for op in by_line[each.frame]]
            routine = not contrast.pooled and kind != "cpu_op" and _is_routine(contrast, mine)
            yield _claim(contrast, kind, mine, seconds, silent=routine)


def claim_every_step(contrast: Contrast) -> Iterator[Claim]:
    trace = contrast.run.normal_trace
    for kind in KINDS if trace is not None and contrast.run.on_device else ():
        assert trace is not None
        ops = [op for op in trace.ops if op.site.kind == kind and not op.explicit]
        ops = [op for op in ops if op.site.op != "backward"]  # its time is not only the sync's
        if ops:
            seconds = contrast.take(_seconds_a_step(contrast, ops))
            yield _claim(contrast, kind, ops, seconds)


def claim_drained_queue(contrast: Contrast) -> Iterator[Claim]:
    """A line that returns just as the device runs out of work was waiting for it."""
    run = contrast.run
    if contrast.pooled or not run.has("device_lag_s"):
        return
    lag = run.counter("device_lag_s")
    before, after = lag[contrast.rows], np.append(lag[1:], 0)[contrast.rows]
    idle = contrast.extra(run.idle_s)
    drained = (before > 0.5 * contrast.left) & (after < 0.4 * before) & (idle < 0.2 * contrast.left)
    places = {each: s * drained for each, s in contrast.by_place("user_code").items() if each.frame}
    for group in group_places(contrast, places):
        yield _drain_claim(contrast, group, contrast.take(total(group, contrast.left)), idle)


def _seconds_a_step(contrast: Contrast, ops: list[TracedOp]) -> Floats:
    """One traced step is a noisy measure. The samples of the same lines cover the whole run."""
    traced = np.array([sum(op.seconds for op in ops)])
    lines = {user_frame(op.site.stack) for op in ops}
    sampled = total({p: s for p, s in contrast.by_place().items() if p.frame in lines}, traced)
    if traced[0] * len(contrast.rows) < ENOUGH_SAMPLED_S:
        return traced
    return np.clip(sampled, traced / 3, 3 * traced)


def _fits(ops: list[TracedOp], seconds: Floats) -> bool:
    """A line can run a small op and spend its time on something else."""
    stalls = seconds[seconds > 0.2 * seconds.max()]
    typical = float(np.median(stalls)) if len(stalls) else 0.0
    return ops[0].site.kind != "cpu_op" or sum(op.seconds for op in ops) >= MIN_LINE_SHARE * typical


def _is_routine(contrast: Contrast, ops: list[TracedOp]) -> bool:
    trace = contrast.run.normal_trace
    return trace is not None and any(op in trace.ops for op in ops)


def _claim(
    contrast: Contrast, kind: str, ops: list[TracedOp], seconds: Floats, silent: bool = False
) -> Claim:
    top = max(ops, key=lambda op: op.seconds)
    idle = contrast.extra(contrast.run.idle_s) if contrast.run.on_device else seconds
    lost = np.minimum(seconds, idle)
    waited = None if kind == "cpu_op" else seconds if contrast.steady else seconds - lost

    def explain(units: Ints) -> Explanation:
        name, took = top.site.op.removeprefix("aten::"), duration(seconds[units].mean())
        took += " a step" if contrast.steady else ""
        if kind == "cpu_op":
            evidence = f"{name} runs on the CPU here, on {top.site.shapes}. Such ops took {took}."
            origin = user_frame(top.site.origin)
            if origin is not None and origin != user_frame(top.site.stack):
                evidence += f" Its tensor was made at {place(origin)}."
            return Explanation(evidence + _uploads(contrast, ops), FIXES[kind], top.site.stack)
        evidence = f"{name} makes the host wait for the device. Such calls took {took}"
        evidence += (
            f" ({counted(sum(op.syncs for op in ops), 'sync')})." if contrast.steady else "."
        )
        if lost[units].sum() < 0.1 * seconds[units].sum():
            return Explanation(evidence, NOTHING_TO_FIX, top.site.stack)
        fix = HIDDEN_SYNC_FIX if kind == "host_sync" else FIXES[top.site.direction or "to_host"]
        return Explanation(evidence, fix, top.site.stack)

    return Claim(kind, seconds, explain, lost, waited, silent)


def _uploads(contrast: Contrast, ops: list[TracedOp]) -> str:
    made = {user_frame(op.site.origin or op.site.stack) for op in ops}
    for trace in contrast.run.timeline.traces:
        for op in trace.ops:
            frame = user_frame(op.site.stack)
            if op.site.direction == "to_device" and frame and user_frame(op.site.origin) in made:
                return f" The result is uploaded at {place(frame)}."
    return ""


def _drain_claim(
    contrast: Contrast, places: dict[Place, Floats], seconds: Floats, idle: Floats
) -> Claim:
    lost = np.minimum(seconds, idle)

    def explain(units: Ints) -> Explanation:
        return Explanation(
            f"The host stood on this line for {duration(seconds[units].mean())}, and went on just "
            "as the device had finished its queue.",
            NOTHING_TO_FIX,
            contrast.heaviest_stack(units, places),
        )

    return Claim("host_sync", seconds, explain, lost, seconds - lost)
