"""`evaluation`: validation inside the loop."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from stepprof.analysis.contrast import Claim, Contrast, Explanation, total
from stepprof.analysis.run import Run
from stepprof.analysis.units import counted, duration
from stepprof.recording.frames import user_frame
from stepprof.recording.model import Bools, Floats, Ints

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


def own_calls(run: Run) -> Bools:
    """Which of the run's timed calls its evaluations made, batch by batch."""
    calls = run.calls
    if not (run.live and run.on_device):
        return np.zeros(len(calls), bool)
    starts = np.full(len(run.timeline), np.inf)
    for event in run.timeline.events:
        if event.kind == "evaluation" and event.row >= 0:
            starts[event.row] = min(starts[event.row], event.start_s)
    since = calls["start_s"] - starts[calls["row"]]
    passes = run.counter("evaluation_calls")[calls["row"]]
    # Only a site's first call is dated, and a batch is uploaded before its pass.
    repeats = (calls["count"] > 1) & (passes > 1) & (calls["count"] % np.maximum(passes, 1) == 0)
    return np.asarray(
        ((since >= 0) | repeats) & (since < run.counter("evaluation_s")[calls["row"]])
    )


def _with_its_waits(contrast: Contrast, seconds: Floats) -> Floats:
    """Its reads wait for its own kernels. Only what a copy itself takes is the copy's."""
    run = contrast.run
    calls = run.calls[own_calls(run)]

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
