"""Steps that gave the device, or OneFlow's threads, more to do.

A wait that every step makes grows because of the work before it, so its line is not to blame.
"""

from functools import partial

import numpy as np

from stepprof.analysis.changes.lines import CHEAPER_LINE
from stepprof.analysis.findings.cause import Cause, Tier, in_slower_steps
from stepprof.analysis.findings.causes import device_work, evaluation, inputs
from stepprof.analysis.findings.causes.device_waits import calls_of, is_call, per_step
from stepprof.analysis.findings.deltas import Evidence, Explanation, UnclaimedTime
from stepprof.analysis.findings.diff import Diff
from stepprof.analysis.ledger.accounts import QUEUED_WORK
from stepprof.analysis.ledger.traced import suspect_ops
from stepprof.analysis.run import Run
from stepprof.analysis.run.live_stalls import is_on_beat
from stepprof.analysis.units import counted, duration
from stepprof.recording.frames import Stack, user_frame
from stepprof.recording.model import Bools, OpTrace, TracedOp

MIN_OP_SHARE = 0.25  # Of the extra time, for a traced op to be its reason.


def _claim(unclaimed: UnclaimedTime) -> None:
    """Longer queued work is `device_slow`, unless evaluation, an input or extra ops explain it."""
    diff, run = unclaimed.diff, unclaimed.diff.run
    queued = diff.columns(QUEUED_WORK) | _routine_waits(unclaimed)
    if not diff.ledger.is_of_device and not run.timeline.settings.get("asynchronous"):
        unclaimed.claim(queued | _waits_in_any_op(diff), QUEUED_WORK, None)
        return
    evaluates = (diff.extra("evaluation_calls") >= 1)[:, None]
    which = (evaluates & queued) | diff.columns("evaluation")
    unclaimed.claim(which, "evaluation", evaluation.explain, is_work=True)
    inputs.claim_inputs(unclaimed, queued, is_queued=True)
    if diff.ledger.is_of_device:
        unclaimed.claim(queued, "device_slow", device_work.explain, is_work=True)
        return
    for trace in () if diff.is_pooled else run.timeline.traces:
        _claim_extra_ops(unclaimed, queued, trace)
    cause = "device_slow" if run.timeline.device else "unknown"
    unclaimed.claim(queued, cause, _explain_longer_wait, is_work=True)


def _routine_waits(unclaimed: UnclaimedTime) -> Bools:
    """The cells of syncs that normal steps make too, where only their wait has grown."""
    diff, run = unclaimed.diff, unclaimed.diff.run
    normal_ops = suspect_ops(run.normal_trace) if run.normal_trace is not None else []
    hidden = {(op.site.kind, user_frame(op.site.stack)) for op in normal_ops if op.syncs}
    routine = np.zeros(unclaimed.cells.shape, bool)
    for column, account in enumerate(diff.accounts):
        if is_call(account):
            count = per_step(run, calls_of(run, [account]), "count")
            if (count[diff.reference] > 0).mean() > 0.5:
                is_wait = diff.waited[:, column] > unclaimed.cells[:, column] / 2
                routine[:, column] = is_wait & (diff.extra(count) < 0.5)
        else:
            routine[:, column] = (account.cause, account.line) in hidden
    return routine


def _waits_in_any_op(diff: Diff) -> Bools:
    """If the device worked that much longer and did not idle, the host's lines only waited."""
    if not diff.run.on_device:
        return np.zeros(1, bool)
    waited = diff.extra("device_sure_s") > 0.5 * diff.excess
    waited &= diff.extra(diff.run.device_idle_s) < 0.2 * diff.excess
    return np.asarray(waited[:, None] & diff.is_plain)


def _explain_longer_wait(evidence: Evidence) -> Explanation:
    return Explanation(
        f"The queued work took {evidence.took} longer than usual. The host only waited for it, "
        "where it always does.",
        "trace one of these steps with --trace-steps to get the op and its line.",
        (),
    )


def _claim_extra_ops(unclaimed: UnclaimedTime, queued: Bools, trace: OpTrace) -> None:
    """A traced step stands for the others on its beat."""
    run = unclaimed.diff.run
    beats = [each.rows for each in run.detection.rhythms if is_on_beat(trace.row, each)]
    ops = _extra_ops(run, trace)
    if not ops or not beats:
        return
    on_beat, is_timed = np.isin(unclaimed.diff.rows, np.concatenate(beats)), trace.reason != "slow"
    top = max(ops, key=lambda op: op.seconds if is_timed else op.bytes)
    name = top.site.op.removeprefix("oneflow.")
    if is_timed:
        on_beat &= top.seconds >= MIN_OP_SHARE * unclaimed.left(queued)
        found = f"In a traced one, {name} on this line took {duration(top.seconds)}."
    else:
        found = f"They queue {counted(sum(op.calls for op in ops), 'op')} that normal steps do not;"
        found += f" {name} on this line has the largest results."
    explain = partial(_explain_extra_ops, found, top.site.stack)
    unclaimed.claim(on_beat[:, None] & queued, "user_code", explain, is_work=True)


def _explain_extra_ops(found: str, stack: Stack, evidence: Evidence) -> Explanation:
    text = f"These steps' queued work took {evidence.took} longer. {found}"
    return Explanation(text, evidence.advise(CHEAPER_LINE), stack)


def _extra_ops(run: Run, trace: OpTrace) -> list[TracedOp]:
    def lines(op: TracedOp) -> Stack:
        return tuple(frame for frame in op.site.stack if frame.user)

    normal = run.normal_trace
    if normal is None or normal.truncated:
        return []
    usual = {lines(op) for op in normal.ops} if normal is not trace else set()
    return [op for op in trace.ops if lines(op) and not op.explicit and lines(op) not in usual]


CAUSES = [
    Cause(
        "device_slow",
        "the device is slower",
        Tier.TIMED,
        _claim,
        when=in_slower_steps,
        before={
            "host_sync": "a sync that every step makes only waited for the longer work",
            "evaluation": "the work that an evaluation queued belongs in the same finding",
        },
    )
]
