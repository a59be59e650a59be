"""Runs the causes over a contrast, and turns their claims into findings."""

from collections.abc import Sequence

import numpy as np

from stepprof.analysis.causes import Cause
from stepprof.analysis.causes.user_code import heaviest_lines
from stepprof.analysis.contrast import Claim, Contrast, Explanation
from stepprof.analysis.labels import library_frame
from stepprof.analysis.queueing import queue_idle_s
from stepprof.analysis.report import Finding
from stepprof.analysis.units import duration
from stepprof.recording.frames import user_frame
from stepprof.recording.model import Floats, Ints

LINE_IS_ENOUGH = ("gc", "larger_input", "new_shape")


def gather_claims(contrast: Contrast, causes: Sequence[Cause]) -> list[Claim]:
    return [claim for cause in causes for claim in cause(contrast) if claim.seconds.any()]


def unknown_claim(contrast: Contrast, seconds: Floats, restate_time: bool = True) -> Claim:
    run = contrast.run

    def explain(units: Ints) -> Explanation:
        extra = contrast.excess[units].mean()
        took = contrast.against(run.duration, units, duration)
        evidence = f"Such a step took {took}." if restate_time else ""
        phases = {
            name: contrast.extra(run.phase(name))[units].mean() for name in run.timeline.phases
        }
        longest = max(phases, key=phases.__getitem__, default="other")
        lines = heaviest_lines(contrast, units, contrast.by_place())
        if contrast.extra("frozen_s")[units].mean() > extra / 2:
            evidence += " The whole process stood still: it was paused, or blocked holding the GIL."
        if lines:
            evidence += f" The time went to {', '.join(lines)}."
        elif longest != "other" and phases[longest] > extra / 2:
            evidence += f" Most of the extra time is in the {longest} phase."
        fix = "see what else the machine did at those times, or trace one with --trace-steps."
        if not run.live:
            evidence += " The source does not show why."
            fix = "record the job with `stepprof run` to get the cause and the line."
        is_last = not contrast.pooled and contrast.rows[units].min() == len(run.timeline) - 1
        if is_last and run.timeline.ends_with_profiler:
            evidence += " It is the trace's last, so it may only hold the profiler's own stop."
            fix = "perhaps none: see whether the step is slow in a longer trace too."
        return Explanation(evidence.strip(), fix)

    return Claim("unknown", seconds, explain)


def lost_seconds(contrast: Contrast, claim: Claim) -> Floats:
    """Work on the host costs nothing while the device still has a queue to get through."""
    if claim.lost is not None:
        return claim.lost
    run = contrast.run
    if not run.on_device and not run.timeline.runs_ahead:
        return claim.seconds
    idle = run.idle_s if run.on_device else queue_idle_s(run)
    if contrast.steady:  # the idling that a sync caused is that sync's
        idle = idle - run.timeline.sum_by_row(run.calls["row"], run.calls["idle_s"])
    return np.minimum(claim.seconds, contrast.extra(idle))


def make_finding(
    contrast: Contrast, claim: Claim, units: Ints, pattern: str, weights: Floats | float
) -> Finding:
    """`weights` is how many steps each of the units stands for."""
    evidence, fix, stack = claim.explain(units)
    seconds, lost = claim.seconds[units], lost_seconds(contrast, claim)[units]
    waited = None if claim.waited is None else float((claim.waited[units] * weights).sum())
    if claim.lost is None and lost.sum() < 0.5 * seconds.sum():
        evidence += " Queued work ran meanwhile, which hid most of it."
    return Finding(
        pattern=pattern,
        cause=claim.cause,
        steps=contrast.run.timeline.numbers[contrast.rows_of(units)].tolist(),
        lost_s=float((lost * weights).sum()),
        waited_s=waited if waited is not None or not contrast.run.live else 0.0,
        evidence=evidence,
        fix=fix,
        site=user_frame(stack),
        library_site=None if claim.cause in LINE_IS_ENOUGH else library_frame(stack),
    )
