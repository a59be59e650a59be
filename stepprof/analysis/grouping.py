"""Groups lines that are slow in the same steps: they are one stall, and make one finding."""

from stepprof.analysis.contrast import Contrast, total
from stepprof.analysis.run import Place
from stepprof.recording.model import Floats

PRESENT_SHARE = 0.1  # of a step's extra time
OWN_STALL_SHARE = 0.3
INSIDE_SHARE = 0.7


def group_places(contrast: Contrast, places: dict[Place, Floats]) -> list[dict[Place, Floats]]:
    """Heaviest group first."""
    ranked = sorted(places.items(), key=lambda item: -item[1].sum())
    groups: list[dict[Place, Floats]] = []
    for place, seconds in ranked:
        if not seconds.any():
            continue
        for group in groups:
            if _goes_with(contrast, seconds, total(group, seconds)):
                group[place] = seconds
                break
        else:
            groups.append({place: seconds})
    return groups


def _goes_with(contrast: Contrast, seconds: Floats, group: Floats) -> bool:
    theirs = group > PRESENT_SHARE * contrast.excess
    if seconds[theirs].sum() < INSIDE_SHARE * seconds.sum():
        return False
    # A line that stalls on every fifth of the group's steps has a rhythm of its own.
    stalls = seconds > OWN_STALL_SHARE * contrast.excess
    adds = stalls & (group > 0.7 * group[theirs].mean())
    return bool(adds.sum() < 2 or (seconds[theirs] > 0).mean() > 0.6)
