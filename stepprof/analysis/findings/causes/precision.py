"""`precision`: float64 by accident, and subnormal numbers on a CPU."""

import numpy as np

from stepprof.analysis.findings.deltas import Evidence, Explanation, UnclaimedTime
from stepprof.analysis.findings.line_ops import TracedLines
from stepprof.analysis.findings.significance import stands_out

MIN_DOUBLE_SHARE = 0.5  # Of the model's ops, by their time.
SAVED_SHARE = 0.5  # A float32 is half the size, and a CPU computes twice as many at once.
MIN_SUBNORMAL_RISE = 0.02


def take_doubles(unclaimed: UnclaimedTime, lines: TracedLines) -> None:
    ops = [op for line in lines if line.is_model for op in line.ops]
    doubles = [op for op in ops if op.site.dtype in ("float64", "complex128")]
    share = sum(op.seconds for op in doubles) / max(sum(op.seconds for op in ops), 1e-12)
    if share < MIN_DOUBLE_SHARE:
        return

    def explain(case: Evidence) -> Explanation:
        first = next(op.site for op in lines.ops if op.site.dtype == doubles[0].site.dtype)
        return Explanation(
            f"{share:.0%} of the model's op time is in {first.dtype}, which first appears on this "
            "line of the step. That takes at least twice as long as float32.",
            "unless you need the precision, cast the model and its data with .float(). NumPy's "
            "default type is float64.",
            first.stack,
            sites=(),
        )

    unclaimed.claim_model_work(SAVED_SHARE * share, "precision", explain)


def take_subnormals(unclaimed: UnclaimedTime) -> None:
    """Some processors compute them at full speed, so they explain only time that has grown."""
    diff = unclaimed.diff
    if not diff.is_pooled or diff.extra("subnormal_share")[0] < MIN_SUBNORMAL_RISE:
        return
    for phase in {each.phase for each in diff.accounts if each.in_model}:
        columns = diff.is_plain & np.array([each.phase == phase for each in diff.accounts])
        if stands_out(diff, np.flatnonzero(columns), unclaimed.left(columns))[0]:
            unclaimed.claim(diff.is_plain & diff.in_model, "precision", _explain_subnormals)


def _explain_subnormals(case: Evidence) -> Explanation:
    return Explanation(
        f"Subnormal numbers rose from {case.usual('subnormal_share'):.0%} to "
        f"{case.now('subnormal_share'):.0%} of the parameters and the optimizer's state, and the "
        f"model took {case.took} more. Many processors are slow on them.",
        "call torch.set_flush_denormal(True) at the start.",
    )
