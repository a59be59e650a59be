"""`recompile`, `checkpoint` and `logging`, which the stacks give away."""

from stepprof.analysis.findings.deltas import Evidence, Explanation, UnclaimedTime
from stepprof.analysis.units import counted, duration, size

MIN_WRITTEN_BYTES = 100_000


def take(unclaimed: UnclaimedTime) -> None:
    unclaimed.claim(unclaimed.diff.columns("recompile"), "recompile", _explain_compiling)
    for cause, explain in (("checkpoint", _explain_saving), ("logging", _explain_logging)):
        for group in unclaimed.stalling_together(unclaimed.diff.columns(cause)):
            unclaimed.claim(group, cause, explain, is_bound=unclaimed.diff.is_steady)


def _explain_logging(case: Evidence) -> Explanation:
    return Explanation(
        f"Logging took {case.took}, on the training thread.",
        "log less often or less data, or hand it to a background thread.",
    )


def _explain_saving(case: Evidence) -> Explanation:
    written = case.extra("written_bytes")
    return Explanation(
        f"Saving took {case.took}"
        + (f" and wrote {size(written)}." if written > MIN_WRITTEN_BYTES else "."),
        "save less often, or copy the state and write it on another thread.",
    )


def _explain_compiling(case: Evidence) -> Explanation:
    if graphs := case.events("compile"):
        return Explanation(
            f"The first call of the nn.Graph {graphs[-1].detail} compiled it, which took "
            f"{duration(graphs[-1].seconds)}.",
            "make each graph once and keep it; call it before the loop to pay there.",
        )
    evidence, frames = f"torch.compile took {case.took}", round(case.extra("compiles"))
    evidence += f" to compile {counted(frames, 'frame')}." if frames else "."
    events = case.run.timeline.events
    if reasons := [each.detail for each in events if each.kind == "recompile" and each.detail]:
        evidence += f" The last guard to fail, in {reasons[-1]}."
    return Explanation(
        evidence,
        "pad inputs to a few shapes or compile with dynamic=True, and pass changing numbers "
        "as tensors. TORCH_LOGS=recompiles lists every guard that fails.",
    )
