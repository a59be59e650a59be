"""`queue_backpressure`: the host ran ahead until the framework's queue was full."""

from collections.abc import Iterator

import numpy as np

from stepprof.analysis.contrast import Claim, Contrast, Explanation
from stepprof.analysis.units import duration
from stepprof.recording.model import Ints

FIX = "none needed: nothing got slower. For honest step and phase times, run with --sync-each-step."


def claim(contrast: Contrast) -> Iterator[Claim]:
    run = contrast.run
    if not run.has("device_lag_s"):
        return
    lag = run.counter("device_lag_s")
    still_behind = (
        contrast.value(np.minimum(lag, np.append(lag[1:], lag[-1]))) > 0.5 * contrast.left
    )
    kept_busy = contrast.extra(run.idle_s) < 0.2 * contrast.left
    seconds = contrast.take(contrast.left * (still_behind & kept_busy))

    def explain(units: Ints) -> Explanation:
        cost = np.nanmean(run.timeline.counters["device_span_s"][run.settled])
        return Explanation(
            f"The host was {duration(contrast.value(lag)[units].mean())} ahead of the device, which "
            f"never idled. The short steps only queued work: a step really costs {duration(cost)}.",
            FIX,
        )

    yield Claim("queue_backpressure", seconds, explain, np.zeros_like(seconds), seconds)
