"""`gc`: Python's garbage collector."""

from stepprof.analysis.findings.cause import Cause, Tier
from stepprof.analysis.findings.deltas import Evidence, Explanation, UnclaimedTime
from stepprof.analysis.units import duration


def _claim(unclaimed: UnclaimedTime) -> None:
    unclaimed.claim(unclaimed.diff.columns("gc"), "gc", _explain)


def _explain(evidence: Evidence) -> Explanation:
    took, events = evidence.against("gc_s", duration), evidence.events("gc")
    if sum(each.seconds * (1 if each.detail == "called" else -1) for each in events) > 0:
        who = "This line" if evidence.lines else "The program"
        return Explanation(
            f"{who} calls the garbage collector, which took {took}.",
            "remove the call or make it rarer; gc.freeze() after set-up makes each one cheap.",
        )
    # Any allocation can set it off, so a line matters only if it nearly always does.
    has_line = bool(max(evidence.lines.values(), default=0) > evidence.seconds / 2)
    text = f"Python's collector ran by itself and took {took}."
    if has_line:
        text += " Objects made on this line set it off."
    return Explanation(
        text,
        "call gc.freeze() once set-up is done, keep fewer Python objects alive "
        "(arrays in place of lists), or raise gc.set_threshold().",
        None if has_line else (),
    )


CAUSES = [Cause("gc", "garbage collection", Tier.TIMED, _claim)]
