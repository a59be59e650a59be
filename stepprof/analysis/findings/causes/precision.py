"""`precision`: float64 by accident, and subnormal numbers on a CPU."""

import numpy as np

from stepprof.analysis.changes.model import FLOAT32, FLUSH_DENORMAL
from stepprof.analysis.findings.cause import Cause, Tier, in_slower_steps
from stepprof.analysis.findings.causes.model_work import may_hold_waste
from stepprof.analysis.findings.deltas import Evidence, Explanation, UnclaimedTime
from stepprof.analysis.findings.significance import stands_out

MIN_DOUBLE_SHARE = 0.5  # Of the model's ops, by their time.
SAVED_SHARE = 0.5  # A float32 is half the size, and a CPU computes twice as many at once.
MIN_SUBNORMAL_RISE = 0.02


def _claim_doubles(unclaimed: UnclaimedTime) -> None:
    lines = unclaimed.traced_lines
    ops = [op for line in lines if line.is_model for op in line.ops]
    doubles = [op for op in ops if op.site.dtype in ("float64", "complex128")]
    share = sum(op.seconds for op in doubles) / max(sum(op.seconds for op in ops), 1e-12)
    if share < MIN_DOUBLE_SHARE:
        return

    def explain(evidence: Evidence) -> Explanation:
        first = next(op.site for op in lines.ops if op.site.dtype == doubles[0].site.dtype)
        return Explanation(
            f"{share:.0%} of the model's op time is in {first.dtype}, which first appears on this "
            "line of the step. That takes at least twice as long as float32.",
            evidence.advise(FLOAT32),
            first.stack,
            sites=(),
        )

    unclaimed.claim_model_work(SAVED_SHARE * share, "precision", explain)


def _claim_subnormals(unclaimed: UnclaimedTime) -> None:
    """Some processors compute them at full speed, so they explain only time that has grown."""
    diff = unclaimed.diff
    if not diff.is_pooled or diff.extra("subnormal_share")[0] < MIN_SUBNORMAL_RISE:
        return
    for phase in {each.phase for each in diff.accounts if each.in_model}:
        columns = diff.is_plain & np.array([each.phase == phase for each in diff.accounts])
        if stands_out(diff, np.flatnonzero(columns), unclaimed.left(columns))[0]:
            unclaimed.claim(diff.is_plain & diff.in_model, "precision", _explain_subnormals)


def _explain_subnormals(evidence: Evidence) -> Explanation:
    return Explanation(
        f"Subnormal numbers rose from {evidence.usual('subnormal_share'):.0%} to "
        f"{evidence.now('subnormal_share'):.0%} of the parameters and the optimizer's state, and "
        f"the model took {evidence.took} more. Many processors are slow on them.",
        evidence.advise(FLUSH_DENORMAL),
    )


PRECISION = Cause("precision", "a slow number format")
CAUSES = [
    PRECISION.shown_by(
        "subnormals",
        Tier.COUNTED,
        _claim_subnormals,
        when=in_slower_steps,
        before={"allocator.device_allocations": "it claims only the model's lines, not every line"},
    ),
    PRECISION.shown_by(
        "doubles",
        Tier.SAMPLED,
        _claim_doubles,
        when=may_hold_waste,
        after={
            "user_code.waste": "it takes a share of the model's work, and waste is none of that"
        },
    ),
]
