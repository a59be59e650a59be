"""`padding`: most of each batch is padding."""

import numpy as np

from stepprof.analysis.changes import Change
from stepprof.analysis.findings.cause import Cause, Tier
from stepprof.analysis.findings.causes.model_work import may_hold_waste
from stepprof.analysis.findings.deltas import Evidence, Explanation, UnclaimedTime

MAX_FILLED_SHARE = 0.5
LESS_PADDING = Change(
    "less_padding",
    lambda facts: facts.cause == "padding",
    lambda _: "pad to each batch's longest sequence, and group similar lengths or pack them.",
)


def _claim(unclaimed: UnclaimedTime) -> None:
    run, lines = unclaimed.diff.run, unclaimed.traced_lines
    if not run.has("filled_share"):
        return
    filled = float(np.nanmean(run.timeline.counters["filled_share"]))
    # Integers that are no tokens may end alike too, so the model must look them up.
    lookups = [op for op in lines.ops if op.site.op.endswith(("embedding", "attention"))]
    if filled > MAX_FILLED_SHARE or not lookups:
        return

    def explain(evidence: Evidence) -> Explanation:
        stack = lookups[0].site.stack
        users = [depth for depth, frame in enumerate(stack) if frame.user]
        calls = [depth for depth, frame in enumerate(stack) if frame.function == "_call_impl"]
        outside = [depth for depth in users if depth < min(calls, default=len(stack))]
        return Explanation(
            f"Only {filled:.0%} of each batch's tokens are filled. The model works on the padding "
            "as it does on the rest.",
            evidence.advise(LESS_PADDING),
            stack[: outside[-1] + 1] if outside else (),
            sites=(),
        )

    unclaimed.claim_model_work(1 - filled, "padding", explain, spares_optimizer=True)


CHANGES = [LESS_PADDING]
CAUSES = [
    Cause(
        "padding",
        "padding",
        Tier.SAMPLED,
        _claim,
        when=may_hold_waste,
        after={
            "user_code.waste": "it takes a share of the model's work, and waste is none of that"
        },
        before={"precision.doubles": "work that is not done at all needs no quicker format"},
    )
]
