"""`evaluation`: validation inside the loop."""

from collections.abc import Iterator

import numpy as np

from stepprof.analysis.contrast import Claim, Contrast, Explanation, total
from stepprof.analysis.units import counted, duration
from stepprof.recording.model import Floats, Ints

FIX = "evaluate less often or on fewer batches, or from checkpoints in another process."


def claim(contrast: Contrast) -> Iterator[Claim]:
    sampled = total(contrast.by_place("evaluation"), contrast.left)
    seconds = np.maximum(contrast.extra("evaluation_s"), sampled)
    if contrast.run.timeline.settings.get("asynchronous") and not contrast.steady:
        seconds *= contrast.extra("evaluation_calls") < 1  # queued_work has claimed the others
    seconds = contrast.take(seconds)
    lost = None
    if contrast.run.on_device:  # its passes keep the device busy, and are a loss all the same
        lost = np.minimum(seconds, contrast.extra("device_span_s"))
    yield _claim(contrast, seconds, lost)


def claim_device(contrast: Contrast) -> Iterator[Claim]:
    seconds = contrast.take(contrast.left * (contrast.extra("evaluation_calls") >= 1))
    yield _claim(contrast, seconds, seconds)


def _claim(contrast: Contrast, seconds: Floats, lost: Floats | None) -> Claim:
    def explain(units: Ints) -> Explanation:
        passes = contrast.extra("evaluation_calls")[units].mean()
        evidence = f"Evaluation took {duration(seconds[units].mean())}"
        evidence += " a step" if contrast.steady else ""
        evidence += f", in {counted(round(passes, 1), 'call')} without training." if passes else "."
        events = contrast.events(units, "evaluation")
        sampled = contrast.heaviest_stack(units, contrast.by_place("evaluation"))
        return Explanation(evidence, FIX, events[-1].stack if events else sampled)

    return Claim("evaluation", seconds, explain, lost)
