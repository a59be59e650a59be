"""`new_shape` and `larger_input`."""

from collections.abc import Iterator

import numpy as np

from stepprof.analysis.contrast import Claim, Contrast, Explanation
from stepprof.analysis.run import Run
from stepprof.analysis.units import duration, number
from stepprof.recording.frames import Stack
from stepprof.recording.model import Bools, Floats, Ints

LARGER = 1.3
MAX_NEW_SHARE = 0.2  # of normal steps; beyond it, a new shape is nothing special
MIN_SLOW_SHARE = 0.5
MIN_REPEATS = 3
NEW_RATIO = 2.0  # beyond what an input of LARGER times the size can take


def claim(contrast: Contrast) -> Iterator[Claim]:
    run = contrast.run
    sizes, is_new = run.counter("input_size"), run.counter("new_shapes") > 0
    if not sizes.any():
        return
    ratio = contrast.value(sizes) / np.maximum(contrast.usual(sizes), 1)
    step_s = np.maximum(contrast.usual(run.duration), contrast.usual(run.counter("device_span_s")))
    # Attention grows with the square of the input, and little grows faster.
    plausible = 2 * step_s * (ratio**2 - 1)
    larger = (ratio >= LARGER) & ~_size_is_usually_normal(contrast, sizes)
    first = contrast.value(is_new.astype(float)) > 0.5
    first &= ~larger | ((contrast.left > 2 * plausible) & ~_size_recurs(contrast, sizes))
    # One new shape that meets one stall may be chance.
    if is_new[contrast.reference].mean() > MAX_NEW_SHARE or first.sum() < 2 - contrast.pooled:
        first[:] = False
    new_seconds = contrast.take(contrast.left * first)
    size_seconds = contrast.take(np.where(larger, np.maximum(plausible, 0), 0))

    def explain_new(units: Ints) -> Explanation:
        return _explain_new_shapes(
            run,
            f"Each was the first step with its input shapes, and took "
            f"{duration(new_seconds[units].mean())} more; "
            f"{is_new[contrast.reference].mean():.0%} of normal steps had a new shape.",
            _stack(contrast, units),
        )

    def explain_size(units: Ints) -> Explanation:
        return Explanation(
            f"Their inputs are {number(ratio[units].mean())} times as large, with elements "
            f"numbering {contrast.against(sizes, units, number)}. That is more work, not a fault.",
            "cap the length, or batch by total size so that steps are even.",
            () if run.on_device else _stack(contrast, units),  # the host waits wherever it may
        )

    yield Claim("new_shape", new_seconds, explain_new, new_seconds)
    yield Claim("larger_input", size_seconds, explain_size, size_seconds)


def claim_every_step(contrast: Contrast) -> Iterator[Claim]:
    """Where most steps have a new shape, the few that repeat one show what that costs."""
    run, rows = contrast.run, contrast.rows
    sizes, is_new = run.counter("input_size"), run.counter("new_shapes") > 0
    new, seen = rows[is_new[rows]], rows[~is_new[rows]]
    if len(seen) < MIN_REPEATS or len(new) <= MAX_NEW_SHARE * len(rows):
        return
    # Each repeat stands against the last new shape, so that a change of pace touches both.
    took = run.took_s
    seen = seen[(seen > new[0]) & (seen < new[-1])]
    before = new[np.searchsorted(new, seen) - 1]
    as_large = LARGER * sizes[seen] >= sizes[before]
    seen, before = seen[as_large], before[as_large]
    if len(seen) < MIN_REPEATS or np.mean(took[before] > NEW_RATIO * took[seen]) < 0.9:
        return
    each_s = float(np.median(took[before] - took[seen]))
    seconds = contrast.take(np.array([each_s * len(new) / len(rows)]))

    def explain(units: Ints) -> Explanation:
        return _explain_new_shapes(
            run,
            f"{len(new) / len(rows):.0%} of the steps were the first with their input shapes, and "
            f"took {duration(each_s)} more than those that repeated one.",
            (),
        )

    yield Claim("new_shape", seconds, explain, seconds)


def _explain_new_shapes(run: Run, evidence: str, stack: Stack) -> Explanation:
    fix = "pad or bucket inputs to a few shapes"
    if not run.timeline.settings.get("cudnn_benchmark"):
        return Explanation(evidence, f"{fix}.", stack)
    evidence += " cudnn.benchmark is on, and tunes again for each."
    return Explanation(evidence, f"{fix}, or turn torch.backends.cudnn.benchmark off.", stack)


def _stack(contrast: Contrast, units: Ints) -> Stack:
    """On a device, a line outside the model only waited for its work."""
    places = contrast.by_place("user_code")
    if contrast.run.on_device:
        places = {place: seconds for place, seconds in places.items() if place.in_model}
    return contrast.heaviest_stack(units, places)


def _size_is_usually_normal(contrast: Contrast, sizes: Floats) -> Bools:
    """Whether most steps with an input at least as large took no longer than usual."""
    if contrast.pooled:
        return np.zeros(1, bool)
    run = contrast.run
    took = run.took_s
    longer = took > LARGER * np.median(took[contrast.reference])
    everyone, slow = np.sort(sizes[run.settled]), np.sort(sizes[run.settled & longer])
    at = sizes[contrast.rows]
    as_large = len(everyone) - np.searchsorted(everyone, at)
    also_slow = len(slow) - np.searchsorted(slow, at)
    return np.asarray((as_large > 0) & (also_slow <= MIN_SLOW_SHARE * as_large))


def _size_recurs(contrast: Contrast, sizes: Floats) -> Bools:
    if contrast.pooled:
        return np.zeros(1, bool)
    _, inverse, counts = np.unique(sizes[contrast.rows], return_inverse=True, return_counts=True)
    return counts[inverse] > 1
