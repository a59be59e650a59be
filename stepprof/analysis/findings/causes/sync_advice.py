"""The advice for a sync, with that for the other syncs which must go too."""

from stepprof.analysis.changes import Advice
from stepprof.analysis.changes.syncs import advise_on_call
from stepprof.analysis.findings.deltas import Evidence
from stepprof.analysis.units import place
from stepprof.recording.model import CallSite

NOTHING_TO_FIX = "none needed: queued work ran meanwhile, so removing it would save almost nothing."
MAX_PARTNERS = 3


def advise_on_sync(
    evidence: Evidence, site: CallSite, is_copying: bool = False
) -> tuple[str, Advice]:
    """A sentence of evidence, and the fix."""
    facts, line_of = evidence.facts(), evidence.run.line_of
    advice = advise_on_call(facts, site, is_copying)
    lines = [(line, each) for each in evidence.delta.partners if (line := line_of(each.stack))]
    others = [(line, each) for line, each in lines if line != line_of(site.stack)]
    if not others:
        return "", advice
    named = ", ".join(place(line) for line, _ in others[:MAX_PARTNERS])
    if len(others) > MAX_PARTNERS:
        named += f" and {len(others) - MAX_PARTNERS} more"
    fixes = {advice.text: ""}
    for line, each in others[:MAX_PARTNERS]:
        fixes.setdefault(advise_on_call(facts, each).text, f"At {place(line)}, ")
    syncs = "syncs" if len(others) > 1 else "sync"
    text = f" The saving needs the {syncs} at {named} to go too."
    return text, advice._replace(text=" ".join(where + fix for fix, where in fixes.items()))
