"""`evaluation`: validation inside the loop."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from stepprof.analysis.contrast import Claim, Contrast, Explanation, total
from stepprof.analysis.units import counted, duration
from stepprof.recording.frames import user_frame
from stepprof.recording.model import Floats, Ints

FIX = "evaluate less often or on fewer batches, or from checkpoints in another process."


def claim(contrast: Contrast) -> Iterator[Claim]:
    sampled = total(contrast.by_place("evaluation"), contrast.left)
    if contrast.pooled and contrast.run.live:  # a line's first pass may have looked like one
        sampled *= contrast.extra("evaluation_calls") >= 0.5
    seconds = np.maximum(contrast.extra("evaluation_s"), sampled)
    if contrast.run.on_device and not contrast.steady:
        seconds = _with_its_waits(contrast, seconds)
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


def _with_its_waits(contrast: Contrast, seconds: Floats) -> Floats:
    """Its reads wait for its own kernels. Only what a copy itself takes is the copy's."""
    run = contrast.run
    calls = run.calls[run.is_evaluations_call]

    def extra(amounts: Floats) -> Floats:
        return contrast.extra(run.timeline.sum_by_row(calls["row"], amounts))

    waited = extra(calls["waited_s"])
    for site in np.unique(calls["site"]):
        frame = user_frame(run.timeline.call_sites[site].stack)
        contrast.set_aside(frame, extra(calls["waited_s"] * (calls["site"] == site)))
    between = np.maximum(seconds - extra(calls["seconds"] - calls["waited_s"]), waited)
    return between + extra(calls["waited_s"] / np.maximum(calls["count"], 1))  # for its last pass


def _claim(contrast: Contrast, seconds: Floats, lost: Floats | None) -> Claim:
    def explain(units: Ints) -> Explanation:
        passes = contrast.extra("evaluation_calls")[units].mean()
        evidence = f"Evaluation took {duration(seconds[units].mean())}"
        evidence += " a step" if contrast.steady else ""
        evidence += f", in {counted(round(passes, 1), 'call')} without training." if passes else "."
        stacks = Counter(event.stack for event in contrast.events(units, "evaluation"))
        sampled = contrast.heaviest_stack(units, contrast.by_place("evaluation"))
        return Explanation(evidence, FIX, max(stacks, key=stacks.__getitem__, default=sampled))

    return Claim("evaluation", seconds, explain, lost)
