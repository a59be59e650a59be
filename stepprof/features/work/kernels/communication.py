"""The finding for a trace's collectives that no other kernel runs beside."""

from collections.abc import Iterator

import numpy as np

from stepprof.analysis.figures import Figures
from stepprof.analysis.findings.finding import Finding
from stepprof.analysis.units import duration
from stepprof.features.work.kernels.summary import KernelSummary
from stepprof.recording.model import Timeline

MIN_SHARE = 0.05
FIX = (
    "check the link between the ranks, and overlap the collectives with work: exchange gradients "
    "in buckets during the backward pass, as DDP does, or accumulate them under no_sync()."
)


def communication_findings(figures: Figures, summary: KernelSummary) -> Iterator[Finding]:
    """A live run times its collectives itself, and has this finding from those times."""
    known = {(each.cause, each.pattern) for each in figures.findings}
    if figures.is_live or ("communication", "every_step") in known:
        return
    timelines, run = figures.recording.timelines, figures.run
    # The rank that waits least arrives last, so its time is the exchange itself.
    if run is not None and (step_s := figures.normal_step.seconds):
        seconds = min(map(_usual_seconds, timelines))
        lost_s, share = seconds * float((~run.stub).sum()), seconds / step_s
        text = f"{duration(seconds)} a step, of {duration(step_s)}"
    else:
        lost_s = min(each.kernels.exposed_s if each.kernels else 0.0 for each in timelines)
        share, text = lost_s / summary.everything.seconds, f"{duration(lost_s)} in all"
    if share < MIN_SHARE:
        return
    evidence = f"Collectives run with no other kernel beside them for {text}."
    fix, has_all_ranks = FIX, len(timelines) >= max(figures.timeline.world_size, 2)
    if has_all_ranks:
        evidence += " That is on the rank that waits least."
    else:
        evidence += " Some of that may be waiting for a slower rank."
        fix += " A folder with every rank's trace shows whether one is late."
    site = summary.by_kind["communication"].main_site
    yield Finding(
        "every_step", "communication", [], lost_s, evidence, fix, site=site, lost_is_bound=True
    )


def _usual_seconds(timeline: Timeline) -> float:
    seconds = timeline.counters.get("exposed_collective_s", np.zeros(1))
    whole = seconds[:-1] if timeline.ends_in_stub and len(seconds) > 1 else seconds
    return float(np.median(np.nan_to_num(whole)))
