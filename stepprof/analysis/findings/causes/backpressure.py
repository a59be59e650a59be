"""`queue_backpressure`: the host ran ahead until the framework's queue was full."""

from collections import defaultdict

import numpy as np

from stepprof.analysis.findings.cause import Cause, Tier, in_slower_steps
from stepprof.analysis.findings.deltas import Evidence, Explanation, UnclaimedTime
from stepprof.analysis.run import Run
from stepprof.analysis.run.queueing import timed_ops, true_step_cost
from stepprof.analysis.units import duration
from stepprof.recording.model import Ints

FIX = "none needed: nothing got slower. For honest step and phase times, run with --sync-each-step."
MAX_JITTER = 0.3
MAX_NAMED = 3
MIN_SHARE = 0.05


def _claim_launch_queue(unclaimed: UnclaimedTime) -> None:
    """CUDA's queue was full if the device was far behind before and after, and never idled."""
    diff, run = unclaimed.diff, unclaimed.diff.run
    if run.has("device_lag_s"):
        lag, left = run.counter("device_lag_s"), unclaimed.left(diff.is_plain)
        is_full = diff.now(np.minimum(lag, np.append(lag[1:], lag[-1]))) > 0.5 * left
        is_full &= diff.extra(run.device_idle_s) < 0.2 * left
        unclaimed.claim(
            is_full[:, None] & diff.is_plain, "queue_backpressure", _explain_launch_queue
        )


def _claim_full_queue(unclaimed: UnclaimedTime) -> None:
    """OneFlow's queue stops the caller until half of it has drained."""
    full = unclaimed.diff.columns("queue_backpressure")
    period = _period(unclaimed.diff.rows_of(np.flatnonzero(unclaimed.left(full))))
    unclaimed.claim(full, "queue_backpressure", _explain_full_queue, period=period)


def _explain_launch_queue(evidence: Evidence) -> Explanation:
    cost = evidence.run.normal_s
    return Explanation(
        f"The host was {duration(evidence.now('device_lag_s'))} ahead of the device, which never "
        f"idled. The short steps only queued work: a step really costs {duration(cost)}.",
        FIX,
        (),
    )


def _explain_full_queue(evidence: Evidence) -> Explanation:
    return Explanation(
        f"OneFlow's queue filled up, and whichever op came next waited {evidence.took} while its "
        "threads worked. The short steps only queued work: a step really costs "
        f"{duration(true_step_cost(evidence.run) or 0)}.{_where_time_goes(evidence.run)}",
        FIX,
    )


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


BACKPRESSURE = Cause("queue_backpressure", "the queue is full")
CAUSES = [
    BACKPRESSURE.shown_by("full_queue", Tier.TIMED, _claim_full_queue, when=in_slower_steps),
    BACKPRESSURE.shown_by(
        "launch_queue",
        Tier.COUNTED,
        _claim_launch_queue,
        when=in_slower_steps,
        before={"cpu_contention": "more cores would not help a host that waits for its device"},
    ),
]
