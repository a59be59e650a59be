"""The one rule for what is reported: it is beyond chance, and large enough to act on.

No limit here depends on the cause. They differ only by pattern, by whether a device stands idle,
and by whether the time could be the machine's doing, as it can be wherever nothing of the
program's explains it.
"""

from typing import NamedTuple

import numpy as np

from stepprof.analysis.findings.deltas import Delta, Evidence
from stepprof.analysis.findings.diff import Diff
from stepprof.analysis.ledger.contention import waits_for_a_core
from stepprof.analysis.run import Run
from stepprof.recording.model import Bools, Floats, Ints

OF_THE_MACHINE = ("unknown", "cpu_contention")
TIMED_AS_A_WHOLE = ("data_wait", "evaluation")  # Their samples only choose the line.
SIGMAS = 2.0
MIN_EXTRA_S, MIN_IDLE_S = 0.002, 0.001  # In each step that is affected.
# A shared machine's speed wanders by up to this factor, and by less between two kinds of work.
MACHINE_RATIO, UNEVEN_RATIO = 2.25, 1.5
MIN_CONTROL_SHARE = 0.1
MAX_WAITING_CPU_SHARE = 0.3
HICCUP_S = 0.05


class Least(NamedTuple):
    share: float  # Of the run.
    total_s: float
    each_s: float = np.inf  # A stall this long counts however long the run is.


# For time that is the program's, and for time that may be the machine's.
LEAST = {
    "periodic": (Least(0.005, 0, HICCUP_S), Least(0.05, 0, HICCUP_S)),
    "sporadic": (Least(0.01, 0.1, 1.0), Least(0.01, 0.1, 1.0)),
    "trend": (Least(0.01, 0.3), Least(0.01, 0.3)),
    "every_step": (Least(0.15, 0.05), Least(1 - 1 / MACHINE_RATIO, 2.0)),
    "warmup": (Least(0.1, 10.0), Least(0.1, 10.0)),
}
IDLE_DEVICE_SCALE = 2 / 3  # What every step pays matters sooner where it keeps a device waiting.
SAVED_OF_BOUND = 0.5  # A line that is made cheaper, and not removed, keeps a part of its time.
LASTING_LOSS_S = 60.0  # A slowdown that costs this much matters whoever is at fault.


class Hiccups(NamedTuple):
    """What a healthy run may show in single steps."""

    seconds: float
    steps: float  # The same as a multiple of a normal step.
    share: float  # Of the run, for all of them together.


HICCUPS = Hiccups(HICCUP_S, 0.5, 0.1), Hiccups(0.25, 2.0, 0.3)


def is_sure(evidence: Evidence) -> bool:
    """Whether the interval that the samples allow excludes zero."""
    diff, delta = evidence.diff, evidence.delta
    if (
        delta.cause in (*OF_THE_MACHINE, *TIMED_AS_A_WHOLE)
        or not diff.ledger.tick_s
        or delta.device_s
    ):
        return True
    if delta.exchange_s or any(a.cause != delta.cause or a.is_timed for a, _ in evidence.accounts):
        return True  # A clock or a counter shows it.
    groups = np.isin(np.arange(len(diff.ledger.accounts)), diff.numbers[delta.columns])
    before = evidence.mean(diff.before[:, delta.columns].sum(axis=1))
    errors = [
        diff.ledger.relative_errors(rows, groups.astype(np.int64))[1] * seconds
        for rows, seconds in ((evidence.rows, before + evidence.seconds), (diff.reference, before))
    ]
    return bool(evidence.seconds > SIGMAS * np.hypot(*errors))


def may_be_machines(delta: Delta) -> bool:
    return delta.cause in OF_THE_MACHINE and not delta.is_programs_fault


def is_large(run: Run, pattern: str, delta: Delta, each_s: Floats, total_s: float) -> bool:
    """A log holds few of the machine's hiccups, so there whatever was detected counts."""
    if not run.live and pattern in ("periodic", "trend"):
        return True
    if not run.live and pattern == "sporadic":
        typical = float(np.median(run.detection.baseline_s))
        return bool(total_s > 0.005 * run.length_s or each_s.max() > 2 * typical)
    least = LEAST[pattern][may_be_machines(delta)]
    total_s *= SAVED_OF_BOUND if delta.fix_only_reduces_cost else 1
    share, extra_s, whole = least.share, MIN_EXTRA_S, run.length_s
    if pattern == "warmup":
        whole += run.once_s
    elif pattern == "every_step":
        # A run's first steps may be far longer than the rest, and say nothing of what all pay.
        step_s = run.took_s[run.normal].mean()
        if _is_booked_without_waits(run, delta):
            step_s -= waits_for_a_core(run)[run.normal].mean()
        whole = float(step_s * run.weights[~run.stub].sum())
        if run.on_device and not may_be_machines(delta):
            share, extra_s = IDLE_DEVICE_SCALE * share, MIN_IDLE_S
    floor = max(share * whole, least.total_s if run.live or pattern == "warmup" else 0)
    longest = each_s.max() if pattern == "sporadic" else each_s.mean()
    return bool(longest > least.each_s or (each_s.mean() >= extra_s and total_s >= floor))


def _is_booked_without_waits(run: Run, delta: Delta) -> bool:
    """Plain lines are booked without their waits for a core, and so judged without them too."""
    return delta.fix_only_reduces_cost or (delta.cause == "allocator" and not run.on_device)


def beyond_hiccups(run: Run, cause: str, seconds: Floats, baseline: Floats) -> Bools:
    """Which of these stalls, that keep no rhythm, a healthy run would not have."""
    usual = HICCUPS[cause in OF_THE_MACHINE]
    if not run.live or seconds.sum() > max(usual.share * run.length_s, 4 * usual.seconds):
        return np.ones(len(seconds), bool)
    return seconds > np.maximum(usual.seconds, usual.steps * baseline)


def stands_out(diff: Diff, columns: Ints, grown: Floats) -> Bools:
    """Whether these accounts grew by more than a slower machine would have made them.

    The rest of the step is the control. A machine does not lengthen a sleep, so only computing
    shows its speed, and only computing needs that allowance.
    """
    run, before = diff.run, diff.before[:, columns].sum(axis=1)
    step_s = np.maximum(diff.usual(run.duration), 1e-12)
    control = np.maximum(step_s - before, 0)
    pace = 1 + np.maximum(diff.excess - grown, 0) / np.maximum(control, MIN_CONTROL_SHARE * step_s)
    is_waiting = np.zeros(len(grown), bool)
    if run.has("process_cpu_s"):
        is_waiting = diff.extra("process_cpu_s") < MAX_WAITING_CPU_SHARE * diff.excess
        is_waiting |= diff.extra("thread_cpu_s") < MAX_WAITING_CPU_SHARE * diff.excess
        is_waiting &= not diff.in_model[columns].any() or run.timeline.settings.get("threads") == 1
        control = np.minimum(control, diff.usual("thread_cpu_s") - before)
    has_control = control > MIN_CONTROL_SHARE * step_s
    allowed = np.where(has_control, UNEVEN_RATIO * pace, np.maximum(MACHINE_RATIO, pace))
    return np.asarray(before + grown > np.where(is_waiting, pace, allowed) * before)
