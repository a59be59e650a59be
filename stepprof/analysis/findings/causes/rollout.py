"""A rollout: the loop that collects the data for the next updates, as `user_code`."""

from collections import Counter

from stepprof.analysis.changes.routines import WIDER_ROLLOUT
from stepprof.analysis.findings.cause import Tier
from stepprof.analysis.findings.causes.user_code import USER_CODE
from stepprof.analysis.findings.deltas import Evidence, Explanation, UnclaimedTime
from stepprof.analysis.findings.diff import Diff
from stepprof.analysis.units import counted

# The reads, the uploads and the waits for a core in such a step are the rollout's too.
PARTS = ("cpu_contention", "host_sync", "device_copy", "cpu_op")


def _may_hold_rollouts(diff: Diff) -> bool:
    return not (diff.is_steady or diff.ledger.is_of_device) and diff.run.has("rollout_calls")


def _claim(unclaimed: UnclaimedTime) -> None:
    """Its lines are one job with one rhythm, however few samples each of them has."""
    diff = unclaimed.diff
    collects = diff.extra("rollout_calls") >= 1
    which = collects[:, None] & (diff.is_plain | diff.columns(*PARTS))
    unclaimed.claim(which, "user_code", _explain, is_bound=True, is_work=True)


def _explain(evidence: Evidence) -> Explanation:
    run = evidence.run
    share = evidence.seconds * len(evidence.rows) / run.duration[~run.detection.warmup].sum()
    passes = counted(round(evidence.extra("rollout_calls")), "forward pass", "forward passes")
    text = f"A rollout takes {evidence.took}, in {passes}"
    text += f", and rollouts are {min(share, 1):.0%} of the run."
    if lines := evidence.name_lines(least_share=0):
        text += f" The largest lines are {', '.join(lines)}."
    stacks = Counter(event.stack for event in evidence.events("rollout") if event.stack)
    stack = max(stacks, key=stacks.__getitem__, default=None)
    if max(evidence.lines.values(), default=0) > evidence.seconds / 2:
        stack = evidence.stack
    return Explanation(text, evidence.advise(WIDER_ROLLOUT), stack)


CAUSES = [
    USER_CODE.shown_by(
        "rollout",
        Tier.TIMED,
        _claim,
        when=_may_hold_rollouts,
        before=dict.fromkeys(
            ("device_slow", "host_sync", "allocator.emptied_cache", "cpu_contention.worker_pools"),
            "a rollout is stated once, with all that its turns wait for",
        ),
    )
]
