"""`evaluation`: validation inside the loop."""

from collections import Counter

from stepprof.analysis.changes import advise, loading
from stepprof.analysis.changes.routines import EVALUATE_LESS_OFTEN
from stepprof.analysis.findings.cause import Cause, Tier
from stepprof.analysis.findings.deltas import Evidence, Explanation, UnclaimedTime
from stepprof.analysis.units import counted

LOADER_SHARE = 0.5  # Of evaluation's time, for its loader to be what needs the fix.
MENTIONED_SHARE = 0.2


def _claim(unclaimed: UnclaimedTime) -> None:
    diff = unclaimed.diff
    # A line keeps its label if only its first pass looked like evaluation.
    if not (diff.is_pooled and diff.run.live) or diff.extra("evaluation_calls")[0] >= 0.5:
        unclaimed.claim(diff.columns("evaluation"), "evaluation", explain, is_work=True)


def explain(evidence: Evidence) -> Explanation:
    passes = round(evidence.extra("evaluation_calls"))
    text = f"Evaluation took {evidence.took}"
    text += f", in {counted(passes, 'forward pass', 'forward passes')}." if passes else "."
    stacks = Counter(event.stack for event in evidence.events("evaluation") if event.stack)
    stack = max(stacks, key=stacks.__getitem__, default=None)
    facts = evidence.facts(stack)
    model, candidates = facts.loader, [EVALUATE_LESS_OFTEN]
    share = 0.0
    if model is not None:
        share = (model.wait_s + model.start_s) / (model.wait_s + model.start_s + model.rest_s)
        if share > MENTIONED_SHARE:
            workers = (
                counted(model.loader.workers, "worker") if model.loader.workers else "no workers"
            )
            text += f" {share:.0%} of it waits for its loader, which has {workers}."
    if share > LOADER_SHARE:
        candidates[:0] = [*loading.FOR_STARTS, loading.WHOLE_BATCHES, loading.WORKERS]
    elif len(evidence.name_lines()) > 1:
        text += f" It goes to {', '.join(evidence.name_lines())}."
    return Explanation(text, advise(facts, *candidates), stack)


EVALUATION = Cause("evaluation", "evaluation", Tier.TIMED, _claim)
CAUSES = [EVALUATION]
