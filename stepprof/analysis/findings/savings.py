"""What a fix would save, which is less than the time itself wherever queued work hides that."""

import numpy as np

from stepprof.analysis.findings.deltas import Delta, Evidence
from stepprof.analysis.findings.diff import Diff
from stepprof.analysis.findings.replayed_savings import replay_losses
from stepprof.analysis.ledger import Ledger
from stepprof.analysis.run import Run
from stepprof.analysis.run.queueing import queue_idle_s
from stepprof.recording.model import Floats

WAITS = ("host_sync", "device_copy", "queue_backpressure")


def estimate_losses(diff: Diff, deltas: list[Delta]) -> None:
    """A steady cost is replayed where the run has sketches. Any other is bound by the idling."""
    _bound_by_idling(diff, deltas)
    if diff.is_steady and diff.run.typical_step is not None:
        replay_losses(diff, [each for each in deltas if _is_replayed(each)], diff.run.typical_step)


def _is_replayed(delta: Delta) -> bool:
    is_known_work = bool(delta.model_share or delta.exchange_s)
    return delta.explain is not None and (is_known_work or not delta.is_work)


def _bound_by_idling(diff: Diff, deltas: list[Delta]) -> None:
    """Time on the host costs only what the device idled. Syncs get that first, as they cause it."""
    run = diff.run
    idle = np.full(len(diff.excess), np.inf)
    if run.on_device or run.timeline.runs_ahead:
        idle = diff.extra(run.device_idle_s if run.on_device else queue_idle_s(run))
    for delta in sorted(deltas, key=lambda each: (each.cause not in WAITS, -each.cells.sum())):
        seconds, delta.waited = delta.seconds, delta.part_of(diff.waited)
        if delta.explain is None or delta.cause == "queue_backpressure":
            delta.lost, delta.waited = np.zeros_like(seconds), seconds
        elif delta.device_s:
            delta.lost, delta.waited = np.full_like(seconds, delta.device_s), np.zeros_like(seconds)
        elif delta.is_work:
            # Its first read may also have waited for the earlier steps' work.
            is_bounded = run.on_device and not diff.is_steady
            delta.lost = np.minimum(seconds, diff.extra("device_span_s") if is_bounded else np.inf)
            delta.lost, delta.waited = delta.lost + delta.exchange_s, np.zeros_like(seconds)
        else:
            is_timed = np.array([each.is_timed for each in diff.accounts], bool)
            # A trace counts a copy as the device's work, and yet the host could be spared it.
            copying = delta.part_of((diff.grown - diff.waited) * is_timed) * (delta.cause in WAITS)
            exposed = seconds - delta.part_of(diff.overlapped)
            delta.lost = np.minimum(exposed, np.maximum(idle, copying))
            idle = np.maximum(idle - delta.lost, 0)
            if delta.cause in WAITS and not is_timed[delta.columns].any():
                delta.waited = seconds if diff.is_steady else seconds - delta.lost


class SavingsBudget:
    """Keeps findings from promising the same second twice.

    It holds what is left of each pool of accounts, of the device's idle time, and of the run.
    """

    def __init__(self, run: Run, ledger: Ledger) -> None:
        self._ledger, self._run_s, self._once_s = ledger, run.length_s, run.once_s
        self._pools = ledger.by_pool(run.weights @ ledger.seconds)
        is_bounded = run.live and run.on_device and run.idle_fraction is not None
        self._idle_s = (run.idle_fraction or 0) * run.length_s if is_bounded else np.inf

    def offer(self, evidence: Evidence, weights: Floats | float) -> float:
        """The most that its finding may promise. `weights` are the steps in each unit."""
        lost = float((evidence.delta.lost[evidence.units] * weights).sum())
        once_s = self._once_s * is_paid_once(evidence)
        lost = min(lost, self._run_s + once_s)
        if not _removes_work(evidence.delta):
            lost = min(lost, self._idle_s + once_s)
        shares = self._pool_shares(evidence)
        return float((np.minimum(lost * shares, self._pools).sum()) if shares.any() else lost)

    def spend(self, evidence: Evidence, lost: float) -> None:
        self._pools = np.maximum(self._pools - lost * self._pool_shares(evidence), 0)
        if is_paid_once(evidence):
            self._once_s, lost = max(self._once_s - lost, 0), max(lost - self._once_s, 0)
        self._run_s = max(self._run_s - lost, 0)
        self._idle_s = max(self._idle_s - lost * (not _removes_work(evidence.delta)), 0)

    def _pool_shares(self, evidence: Evidence) -> Floats:
        # A replayed saving may be the device's time, which the host books as a wait elsewhere.
        is_devices = evidence.delta.lost_range is not None or evidence.delta.device_s
        if evidence.diff.ledger is not self._ledger or is_devices:
            return np.zeros(len(self._pools))
        seconds = np.bincount(
            evidence.diff.pools[evidence.delta.columns], evidence.by_account, len(self._pools)
        )
        return np.asarray(seconds / max(evidence.seconds, 1e-30))


def is_paid_once(evidence: Evidence) -> bool:
    """Whether its seconds are among those that the run's length leaves out."""
    run, rows = evidence.run, evidence.rows
    if evidence.delta.cause == "recompile":
        return bool(run.host_clock.once_s[rows].any())
    return bool(run.detection.warmup[rows].mean() > 0.5)


def _removes_work(delta: Delta) -> bool:
    return delta.is_work or delta.cause == "many_small_ops"
