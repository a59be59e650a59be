"""`recompile`, `checkpoint` and `logging`, which the stacks give away."""

from stepprof.analysis.changes.model import FEWER_SHAPES, KEEP_GRAPH
from stepprof.analysis.changes.routines import LOG_LESS_OFTEN, SAVE_LESS_OFTEN
from stepprof.analysis.findings.cause import Cause, Tier
from stepprof.analysis.findings.deltas import Evidence, Explanation, UnclaimedTime
from stepprof.analysis.findings.saves import group_saves
from stepprof.analysis.run.labels import is_save_call
from stepprof.analysis.units import counted, duration, size
from stepprof.recording.frames import Stack

MIN_WRITTEN_BYTES = 100_000
SAVE_CALL_SHARE = 1 / 3  # Of the save's longest line.


def _claim_compiling(unclaimed: UnclaimedTime) -> None:
    unclaimed.claim(unclaimed.diff.columns("recompile"), "recompile", _explain_compiling)


def _claim_saving(unclaimed: UnclaimedTime) -> None:
    for group in group_saves(unclaimed):
        unclaimed.claim(group, "checkpoint", _explain_saving, is_bound=unclaimed.diff.is_steady)


def _claim_logging(unclaimed: UnclaimedTime) -> None:
    for group in unclaimed.stalling_together(unclaimed.diff.columns("logging")):
        unclaimed.claim(group, "logging", _explain_logging, is_bound=unclaimed.diff.is_steady)


def _explain_logging(evidence: Evidence) -> Explanation:
    return Explanation(
        f"Logging took {evidence.took}, on the training thread.",
        evidence.advise(LOG_LESS_OFTEN),
    )


def _stack_of_save(evidence: Evidence) -> Stack:
    """The call that saves stands for lines of like length, or chance would choose among them."""
    least_s = SAVE_CALL_SHARE * max(evidence.lines.values(), default=0)
    calls = (
        account.stack
        for account, _ in evidence.accounts
        if account.line and evidence.lines[account.line] >= least_s and is_save_call(account.stack)
    )
    return next(calls, evidence.stack)


def _explain_saving(evidence: Evidence) -> Explanation:
    written = evidence.extra("written_bytes")
    return Explanation(
        f"Saving took {evidence.took}"
        + (f" and wrote {size(written)}." if written > MIN_WRITTEN_BYTES else "."),
        evidence.advise(SAVE_LESS_OFTEN),
        _stack_of_save(evidence),
    )


def _explain_compiling(evidence: Evidence) -> Explanation:
    if graphs := evidence.events("compile"):
        return Explanation(
            f"The first call of the nn.Graph {graphs[-1].detail} compiled it, which took "
            f"{duration(graphs[-1].seconds)}.",
            evidence.advise(KEEP_GRAPH),
        )
    text, frames = f"torch.compile took {evidence.took}", round(evidence.extra("compiles"))
    text += f" to compile {counted(frames, 'frame')}." if frames else "."
    events = evidence.run.timeline.events
    if reasons := [each.detail for each in events if each.kind == "recompile" and each.detail]:
        text += f" The last guard to fail, in {reasons[-1]}."
    return Explanation(text, evidence.advise(FEWER_SHAPES))


CHECKPOINT = Cause("checkpoint", "saving a checkpoint", Tier.LABELLED, _claim_saving)
CAUSES = [
    CHECKPOINT,
    Cause("logging", "logging", Tier.LABELLED, _claim_logging),
    Cause("recompile", "compilation", Tier.LABELLED, _claim_compiling),
]
