"""`cpu_op`, and the syncs and copies hidden in ops, from the traced steps."""

from functools import partial

import numpy as np

from stepprof.analysis.changes.syncs import MAKE_ON_DEVICE
from stepprof.analysis.findings.cause import Cause, Tier, in_normal_steps, in_slower_steps
from stepprof.analysis.findings.causes.device_waits import HOST_SYNC
from stepprof.analysis.findings.causes.sync_advice import NOTHING_TO_FIX, advise_on_sync
from stepprof.analysis.findings.deltas import Evidence, Explanation, UnclaimedTime
from stepprof.analysis.ledger.traced import KINDS, suspect_ops
from stepprof.analysis.units import counted, place
from stepprof.recording.frames import user_frame
from stepprof.recording.model import TracedOp


def _claim_hidden_calls(unclaimed: UnclaimedTime) -> None:
    diff = unclaimed.diff
    is_sampled = np.array([not each.is_timed for each in diff.accounts], bool)
    for kind in KINDS if diff.run.on_device or not diff.is_steady else ():
        for group in unclaimed.stalling_together(diff.columns(kind) & is_sampled):
            unclaimed.claim(group, kind, _explain)


def _claim_cpu_tensors(unclaimed: UnclaimedTime) -> None:
    """Tensors that every step makes on the CPU, with the blocking uploads that they force.

    Each line may cost little, but one fix removes them all.
    """
    diff, trace = unclaimed.diff, unclaimed.diff.run.normal_trace
    if not diff.run.on_device or trace is None:
        return
    made = [op for op in suspect_ops(trace) if op.site.kind == "cpu_op"]
    origins = {user_frame(stack) for op in made for stack in (op.site.stack, op.site.origin)}
    uploads = [op for op in trace.ops if op.site.direction == "to_device" and op.site.origin]
    lines = {user_frame(op.site.stack) for op in uploads if user_frame(op.site.origin) in origins}
    is_upload = np.array([each.line in lines for each in diff.accounts], bool)
    is_sampled = np.array([not each.is_timed for each in diff.accounts], bool)
    columns = (diff.columns("cpu_op") & is_sampled) | (diff.columns("device_copy") & is_upload)
    if made:
        unclaimed.claim(columns, "cpu_op", partial(_explain_cpu_tensors, made))


def _explain_cpu_tensors(made: list[TracedOp], evidence: Evidence) -> Explanation:
    made = sorted(made, key=lambda op: -op.seconds)
    top = made[0].site
    text = f"{top.op.removeprefix('aten::')} runs on the CPU here, on {top.shapes}."
    if (origin := user_frame(top.origin)) not in (None, user_frame(top.stack)) and origin:
        text += f" Its tensor was made at {place(origin)}."
    text += _name_upload(evidence, made[:1])
    lines = list(dict.fromkeys(filter(None, (user_frame(op.site.stack) for op in made))))
    where = f" on {len(lines)} lines" if len(lines) > 1 else ""
    text += f" Such ops{where} and their uploads took {evidence.took}."
    return Explanation(text, evidence.advise(MAKE_ON_DEVICE), top.stack, tuple(lines))


def _claim_drained_queue(unclaimed: UnclaimedTime) -> None:
    """A line that returns just as the device runs out of work was waiting for it."""
    diff, run = unclaimed.diff, unclaimed.diff.run
    if diff.is_pooled or not run.has("device_lag_s"):
        return
    lag, left = run.counter("device_lag_s"), unclaimed.left(diff.is_plain)
    before, after = diff.now(lag), diff.now(np.append(lag[1:], 0))
    drained = (before > 0.5 * left) & (after < 0.4 * before)
    drained &= diff.extra(run.device_idle_s) < 0.2 * left
    for group in (
        unclaimed.stalling_together(diff.is_plain & diff.has_line) if drained.any() else ()
    ):
        unclaimed.claim(drained[:, None] & group, "host_sync", _explain_drain)


def _explain(evidence: Evidence) -> Explanation:
    kind, lines = evidence.delta.cause, [*evidence.lines, None]
    traced = [op for trace in evidence.run.timeline.traces for op in suspect_ops(trace)]
    ops = [op for op in traced if op.site.kind == kind and user_frame(op.site.stack) in lines]
    top = min(ops, key=lambda op: (lines.index(user_frame(op.site.stack)), -op.seconds))
    name = top.site.op.removeprefix("aten::")
    if kind == "cpu_op":
        text = f"{name} runs on the CPU here, on {top.site.shapes}. Such ops took {evidence.took}."
        origin = user_frame(top.site.origin)
        if origin is not None and origin != user_frame(top.site.stack):
            text += f" Its tensor was made at {place(origin)}."
        return Explanation(
            text + _name_upload(evidence, ops), evidence.advise(MAKE_ON_DEVICE), top.site.stack
        )
    text = f"{name} makes the host wait for the device. Such calls took {evidence.took}"
    normal = evidence.run.normal_trace
    if evidence.diff.is_steady and normal is not None:
        text += f" ({counted(sum(op.syncs for op in normal.ops if op in ops), 'sync')})"
    if evidence.mean(evidence.delta.lost) < 0.1 * evidence.seconds:
        return Explanation(f"{text}.", NOTHING_TO_FIX, top.site.stack)
    partners, fix = advise_on_sync(evidence, top.site)
    return Explanation(f"{text}.{partners}", fix, top.site.stack)


def _name_upload(evidence: Evidence, ops: list[TracedOp]) -> str:
    made = {user_frame(op.site.origin or op.site.stack) for op in ops}
    for trace in evidence.run.timeline.traces:
        for op in trace.ops:
            frame = user_frame(op.site.stack)
            if op.site.direction == "to_device" and frame and user_frame(op.site.origin) in made:
                return f" The result is uploaded at {place(frame)}."
    return ""


def _explain_drain(evidence: Evidence) -> Explanation:
    return Explanation(
        f"The host stood on this line for {evidence.took}, and went on just as the device had "
        "finished its queue.",
        NOTHING_TO_FIX,
    )


CAUSES = [
    Cause(
        "cpu_op",
        "ops left on the CPU",
        Tier.TRACED,
        _claim_cpu_tensors,
        when=in_normal_steps,
        before={
            "host_sync": "its timed calls include the uploads that these tensors force",
            "host_sync.traced": "all such lines have one fix, and make one finding",
        },
    ),
    HOST_SYNC.shown_by("traced", Tier.TRACED, _claim_hidden_calls),
    HOST_SYNC.shown_by(
        "drained_queue",
        Tier.COUNTED,
        _claim_drained_queue,
        when=in_slower_steps,
        before={
            "gil_contention": "other threads take the GIL because this one waits for the device"
        },
    ),
]
