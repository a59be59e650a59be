"""`evaluation`: validation inside the loop."""

from collections import Counter

from stepprof.analysis.findings.cause import Cause, Tier
from stepprof.analysis.findings.deltas import Evidence, Explanation, UnclaimedTime
from stepprof.analysis.units import counted

FIX = "evaluate less often or on fewer batches, or from checkpoints in another process."


def _claim(unclaimed: UnclaimedTime) -> None:
    diff = unclaimed.diff
    # A line keeps its label if only its first pass looked like evaluation.
    if not (diff.is_pooled and diff.run.live) or diff.extra("evaluation_calls")[0] >= 0.5:
        unclaimed.claim(diff.columns("evaluation"), "evaluation", explain, is_work=True)


def explain(evidence: Evidence) -> Explanation:
    passes = round(evidence.extra("evaluation_calls"))
    text = f"Evaluation took {evidence.took}"
    text += f", in {counted(passes, 'call')} without training." if passes else "."
    stacks = Counter(event.stack for event in evidence.events("evaluation") if event.stack)
    return Explanation(text, FIX, max(stacks, key=stacks.__getitem__, default=None))


EVALUATION = Cause("evaluation", "evaluation", Tier.TIMED, _claim)
CAUSES = [EVALUATION]
