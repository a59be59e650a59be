"""`user_code`: a line that takes the time, where nothing more specific is known."""

from collections.abc import Iterator

import numpy as np

from stepprof.analysis.contrast import Claim, Contrast, Explanation, total
from stepprof.analysis.grouping import group_places
from stepprof.analysis.run import Place
from stepprof.analysis.units import duration, place, size
from stepprof.recording.model import Floats, Ints

RARE_SHARE = 0.02  # of a normal step
WELL_SAMPLED_S = 1.0
DOMINANT_SHARE = 0.6
LONG_STALL_S = 0.2
MIN_GROWTH_BYTES = 20e6


def claim_rare_lines(contrast: Contrast) -> Iterator[Claim]:
    """Lines that normal steps do not run."""
    step_s = contrast.run.duration[contrast.reference].mean()
    # Every step runs the model, so it takes many samples to show that it skips one of its lines.
    in_model = sum(seconds for each, seconds in contrast.usual_by_place.items() if each.in_model)
    well_sampled = in_model * len(contrast.reference) > WELL_SAMPLED_S
    places = {
        each: seconds
        for each, seconds in contrast.by_place("user_code").items()
        if each.frame
        and contrast.usual_by_place[each] <= RARE_SHARE * step_s
        and (not each.in_model or (well_sampled and not contrast.usual_by_place[each]))
    }
    for group in group_places(contrast, places):
        seconds = total(group, contrast.left)
        # A pause of the whole machine lands on any line, once.
        if contrast.pooled or (seconds > contrast.excess / 2).sum() > 1:
            yield _claim(contrast, group, contrast.take(seconds))
        else:
            yield _claim(contrast, group, contrast.take(seconds * _was_running(contrast)))


def claim_usual_lines(contrast: Contrast) -> Iterator[Claim]:
    """A line that every step runs is to blame only if the extra time is nearly all there."""
    places = {each: s for each, s in contrast.by_place("user_code").items() if each.frame}
    for group in group_places(contrast, places):
        seconds = total(group, contrast.left) * _was_running(contrast)
        top = max(group.values(), key=lambda each: float(each.sum()))
        inside = seconds >= DOMINANT_SHARE * contrast.left
        if top[inside].sum() < DOMINANT_SHARE * contrast.left[inside].sum():
            continue
        if contrast.pooled and _grew_like_the_rest(contrast, group):
            continue
        if contrast.pooled or inside.sum() > 2 or (seconds[inside] > LONG_STALL_S).any():
            yield _claim(contrast, group, contrast.take(seconds * inside))


def heaviest_lines(contrast: Contrast, units: Ints, places: dict[Place, Floats]) -> list[str]:
    """`train.py:8 (1.0 s)` for the lines that hold a tenth of the extra time or more."""
    by_line: dict[str, float] = {}
    for each, seconds in places.items():
        if each.frame is not None:
            name = place(each.frame)
            by_line[name] = by_line.get(name, 0) + float(seconds[units].mean())
    floor = 0.1 * contrast.excess[units].mean()
    ranked = sorted(by_line.items(), key=lambda item: -item[1])[:3]
    return [f"{name} ({duration(seconds)})" for name, seconds in ranked if seconds > floor]


def _grew_like_the_rest(contrast: Contrast, places: dict[Place, Floats]) -> bool:
    """A machine that slows down adds the most to the line that was already the longest."""
    top = max(places, key=lambda each: float(places[each][0]))
    usual = contrast.usual_by_place[top] / contrast.usual(contrast.run.duration)[0]
    return bool(places[top][0] / contrast.excess[0] < min(usual + 0.2, 0.85))


def _was_running(contrast: Contrast) -> Floats:
    return np.where(contrast.extra("frozen_s") < contrast.excess / 2, 1.0, 0.0)


def _claim(contrast: Contrast, places: dict[Place, Floats], seconds: Floats) -> Claim:
    for each, taken in places.items():
        contrast.set_aside(each.frame, np.minimum(taken, seconds))

    def explain(units: Ints) -> Explanation:
        run = contrast.run
        top = max(places, key=lambda each: float(places[each][units].sum()))
        usual = contrast.usual_by_place[top]
        lines = heaviest_lines(contrast, units, places)
        extra = duration(seconds[units].mean())
        if len(lines) > 1:
            evidence = f"{extra} went to {', '.join(lines)}"
        else:
            evidence = f"This line took {extra}" + (" more" if usual else "")
        if run.has("thread_cpu_s"):
            busy = contrast.extra("thread_cpu_s")[units].sum() / contrast.excess[units].sum()
            evidence += ", computing" if busy > 0.7 else ", waiting" if busy < 0.2 else ""
        evidence += (
            f". It normally takes {duration(usual)}."
            if usual
            else ". Normal steps spend no time there."
        )
        growth = contrast.extra("rss_bytes")[units].mean()
        if contrast.pooled and growth > MIN_GROWTH_BYTES:
            evidence += f" Resident memory grew by {size(growth)} meanwhile."
        fix = "make this line cheaper, run it less often, or move it off the training thread."
        if contrast.pooled and usual:
            fix = "look for what has grown or changed under this line: a list, hooks, a graph."
        return Explanation(evidence, fix, contrast.heaviest_stack(units, places))

    return Claim("user_code", seconds, explain)
