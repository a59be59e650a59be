"""`gc`: Python's garbage collector."""

from stepprof.analysis.changes import advise
from stepprof.analysis.changes.loading import WHOLE_BATCHES
from stepprof.analysis.changes.memory import (
    GC_FREEZE,
    GC_THRESHOLD,
    NO_GC_CALL,
    is_collector_called,
)
from stepprof.analysis.findings.cause import Cause, Tier
from stepprof.analysis.findings.deltas import Evidence, Explanation, UnclaimedTime
from stepprof.analysis.findings.finding import Finding
from stepprof.analysis.units import duration

MAKES_OBJECTS = ("data_wait", "user_code", "many_small_ops")


def _claim(unclaimed: UnclaimedTime) -> None:
    unclaimed.claim(unclaimed.diff.columns("gc"), "gc", _explain)


def _explain(evidence: Evidence) -> Explanation:
    took, facts = evidence.against("gc_s", duration), evidence.facts()
    if is_collector_called(facts):
        who = "This line" if evidence.lines else "The program"
        text = f"{who} calls the garbage collector, which took {took}."
        return Explanation(text, advise(facts, NO_GC_CALL))
    # Any allocation can set it off, so a line matters only if it nearly always does.
    has_line = bool(max(evidence.lines.values(), default=0) > evidence.seconds / 2)
    text = f"Python's collector ran by itself and took {took}."
    candidates = [GC_FREEZE, GC_THRESHOLD]
    if has_line:
        text += " Objects made on this line set it off."
        loader = facts.loader.loader if facts.loader else None
        if loader and evidence.run.line_of(loader.stack) == evidence.run.line_of(facts.stack):
            candidates.insert(0, WHOLE_BATCHES)
    return Explanation(text, advise(facts, *candidates), None if has_line else ())


def join_symptoms(findings: list[Finding]) -> list[Finding]:
    """Collections that a costly line sets off end when it is mended, so they are part of it."""
    costly = {
        each.site: each
        for each in findings
        if each.pattern == "every_step" and each.cause in MAKES_OBJECTS and each.site is not None
    }
    kept = []
    for finding in findings:
        line = costly.get(finding.site) if finding.cause == "gc" and finding.site else None
        if line is None or finding.change == NO_GC_CALL.name or not _shares_fix(line, finding):
            kept.append(finding)
        else:
            line.lost_s = (line.lost_s or 0) + (finding.lost_s or 0)
            took = duration(finding.lost_s or 0)
            line.evidence += f" Its objects also set off Python's collector, for {took} in all."
    return kept


def _shares_fix(line: Finding, collections: Finding) -> bool:
    """Workers would make the same objects, and a replayed saving is a figure of its own."""
    is_mended = line.cause != "data_wait" or line.change == collections.change
    return is_mended and line.lost_range_s is None


CAUSES = [Cause("gc", "garbage collection", Tier.TIMED, _claim)]
