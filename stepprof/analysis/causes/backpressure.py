"""`queue_backpressure`: the host ran ahead until the framework's queue was full."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from stepprof.analysis.contrast import Claim, Contrast, Explanation
from stepprof.analysis.queueing import full_queue_stalls, timed_ops, true_step_cost
from stepprof.analysis.run import Run
from stepprof.analysis.units import duration
from stepprof.recording.frames import user_frame
from stepprof.recording.model import Ints

FIX = "none needed: nothing got slower. For honest step and phase times, run with --sync-each-step."
MAX_JITTER = 0.3
MAX_NAMED = 3
MIN_SHARE = 0.05


def claim(contrast: Contrast) -> Iterator[Claim]:
    """CUDA's launch queue."""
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
        cost = float(np.nanmean(run.timeline.counters["device_span_s"][run.settled]))
        ahead = duration(contrast.value(lag)[units].mean())
        return Explanation(
            f"The host was {ahead} ahead of the device, which never idled. "
            f"The short steps only queued work: a step really costs {duration(cost)}.",
            FIX,
        )

    yield Claim("queue_backpressure", seconds, explain, np.zeros_like(seconds), seconds)


def claim_asynchronous(contrast: Contrast) -> Iterator[Claim]:
    """OneFlow's queue, which stops the caller until half of it has drained."""
    run = contrast.run
    stalls = full_queue_stalls(run)
    if not stalls:
        return
    stalled, beside = np.zeros((2, len(run.timeline)))
    for stall in stalls:
        stalled[stall.row], beside[stall.row] = 1, stall.beside_s
    if contrast.pooled:
        seconds = contrast.take(contrast.extra(stalled * (run.duration - beside)))
    else:
        own = np.minimum(contrast.left, contrast.excess - contrast.value(beside))
        seconds = contrast.take(own * contrast.value(stalled))
    for frame in {user_frame(stall.stack) for stall in stalls}:
        rows = [stall.row for stall in stalls if user_frame(stall.stack) == frame]
        contrast.set_aside(
            frame, contrast.value(np.isin(np.arange(len(stalled)), rows) * run.duration)
        )

    def explain(units: Ints) -> Explanation:
        return Explanation(
            f"OneFlow's queue filled up, and whichever op came next waited "
            f"{duration(seconds[units].mean())} while its threads worked. The short steps only "
            f"queued work: a step really costs {duration(true_step_cost(run) or 0)}."
            + _where_time_goes(run),
            FIX,
        )

    period = _period(np.array([stall.row for stall in stalls]))
    yield Claim("queue_backpressure", seconds, explain, 0 * seconds, seconds, period=period)


def _period(rows: Ints) -> float | None:
    """The queue fills after a count of ops, give or take the work done meanwhile."""
    gaps = np.diff(rows)
    if len(gaps) < 2:
        return None
    usual = gaps[np.abs(gaps - np.median(gaps)) <= max(MAX_JITTER * np.median(gaps), 1)]
    return float(usual.mean()) if len(usual) > len(gaps) / 2 else None


def _where_time_goes(run: Run) -> str:
    ops: dict[str, float] = defaultdict(float)
    modules: dict[str, float] = defaultdict(float)
    for op in timed_ops(run):
        ops[op.site.op.removeprefix("oneflow.")] += op.seconds
        modules[".".join(op.site.module.split(".")[:2])] += op.seconds
    total = sum(ops.values())
    children = {name: seconds for name, seconds in modules.items() if "." in name}
    by_op, by_module = _largest(ops, total), _largest(children, total)
    if not by_op:
        return ""
    return f" The time goes to {by_op}" + (f"; by module, {by_module}." if by_module else ".")


def _largest(seconds: dict[str, float], total: float) -> str:
    names = sorted(seconds, key=lambda name: -seconds[name])[:MAX_NAMED]
    shares = [(name, seconds[name] / total) for name in names if total]
    return ", ".join(f"{name} ({share:.0%})" for name, share in shares if share >= MIN_SHARE)
