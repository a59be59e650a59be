"""`new_shape` and `larger_input`."""

from collections.abc import Iterator

import numpy as np

from stepprof.analysis.contrast import Claim, Contrast, Explanation
from stepprof.analysis.units import duration, number
from stepprof.recording.frames import Stack
from stepprof.recording.model import Bools, Floats, Ints

LARGER = 1.3
MAX_NEW_SHARE = 0.2  # of normal steps; beyond it, a new shape is nothing special
MIN_SLOW_SHARE = 0.5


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
        tuned = run.timeline.settings.get("cudnn_benchmark")
        return Explanation(
            f"Each was the first step with its input shapes, and took "
            f"{duration(new_seconds[units].mean())} more; "
            f"{is_new[contrast.reference].mean():.0%} of normal steps had a new shape."
            + (" cudnn.benchmark is on, and tunes again for each." if tuned else ""),
            "pad or bucket inputs to a few shapes"
            + (", or turn torch.backends.cudnn.benchmark off." if tuned else "."),
            _stack(contrast, units),
        )

    def explain_size(units: Ints) -> Explanation:
        return Explanation(
            f"Their inputs are {number(ratio[units].mean())} times as large, with elements "
            f"numbering {contrast.against(sizes, units, number)}. That is more work, not a fault.",
            "cap the length, or batch by total size so that steps are even.",
            _stack(contrast, units),
        )

    yield Claim("new_shape", new_seconds, explain_new, new_seconds)
    yield Claim("larger_input", size_seconds, explain_size, size_seconds)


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
    took = np.maximum(run.duration, run.counter("device_span_s"))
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
