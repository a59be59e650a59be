"""`new_shape` and `larger_input`."""

import numpy as np

from stepprof.analysis.changes.model import CAP_LENGTH, FEWER_SHAPES
from stepprof.analysis.findings.cause import Cause, Tier, in_normal_steps, in_slower_steps
from stepprof.analysis.findings.deltas import Evidence, Explanation, UnclaimedTime
from stepprof.analysis.findings.diff import Diff
from stepprof.analysis.units import duration, number, whole
from stepprof.recording.frames import Stack
from stepprof.recording.model import Bools, Floats

LARGER = 1.3
MAX_NEW_SHARE = 0.2  # If more of the normal steps have a new shape, that explains nothing.
MIN_SLOW_SHARE = 0.5
MIN_REPEATS = 3
NEW_RATIO = 2.0  # This is beyond what an input of LARGER times the size can take.
UNSEEN_TICKS = 3  # A line with no sample in the normal steps may still have had so many.


def claim_inputs(unclaimed: UnclaimedTime, eligible: Bools, is_queued: bool = False) -> None:
    """Claim for new shapes, and then for larger inputs, among the `eligible` cells.

    An input changes how long the usual work takes. It does not explain a line that is seldom run.
    """
    diff, run = unclaimed.diff, unclaimed.diff.run
    sizes, is_new = run.counter("input_size"), run.counter("new_shapes") > 0
    if not sizes.any():
        return
    ratio = diff.now(sizes) / np.maximum(diff.usual(sizes), 1)
    is_larger = (ratio >= LARGER) & ~_size_is_usually_normal(diff, sizes)
    # Attention grows with the square of the input, and little grows faster.
    most = 2 * (ratio**2 - 1)
    step_s = np.maximum(diff.usual(run.duration), diff.usual("device_span_s"))
    is_first = diff.now(is_new.astype(float)) > 0.5
    is_first &= ~is_larger | (
        (unclaimed.left(eligible) > 2 * most * step_s) & ~_size_recurs(diff, sizes)
    )
    is_first &= diff.now((np.arange(len(sizes)) == 0) * 1.0) == 0  # Any first step has new shapes.
    # One new shape that meets one stall may be chance.
    if is_new[diff.reference].mean() <= MAX_NEW_SHARE and is_first.sum() >= 2 - diff.is_pooled:
        is_usual = is_queued | diff.in_model | ~diff.is_rare
        unclaimed.claim(
            is_first[:, None] & eligible & is_usual, "new_shape", _explain_new, is_work=True
        )
    usual = diff.before + UNSEEN_TICKS * diff.ledger.tick_s / len(diff.reference)
    is_usual = is_queued | ~diff.has_line | (diff.in_model & ~diff.is_rare)
    fits = unclaimed.cells <= most[:, None] * np.where(is_usual, step_s[:, None], usual)
    unclaimed.claim(
        is_larger[:, None] & eligible & fits, "larger_input", _explain_size, is_work=True
    )


def _claim_plain_time(unclaimed: UnclaimedTime) -> None:
    claim_inputs(unclaimed, unclaimed.diff.is_plain)


def _claim_new_shapes_of_most_steps(unclaimed: UnclaimedTime) -> None:
    """Where most steps have a new shape, the few that repeat one show what that costs."""
    run, rows = unclaimed.diff.run, unclaimed.diff.rows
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

    def explain(evidence: Evidence) -> Explanation:
        text = (
            f"{len(new) / len(rows):.0%} of the steps were the first with their input shapes, and "
            f"took {duration(each_s)} more than those that repeated one."
        )
        return _with_fix_for_shapes(evidence, text, ())

    shares = unclaimed.up_to(np.array([each_s * len(new) / len(rows)]), unclaimed.diff.is_plain)
    unclaimed.claim(shares, "new_shape", explain, is_work=True)


def _explain_new(evidence: Evidence) -> Explanation:
    usual = (evidence.run.counter("new_shapes")[evidence.diff.reference] > 0).mean()
    text = (
        f"Each was the first step with its input shapes, and took {evidence.took} more; "
        f"{usual:.0%} of normal steps had a new shape."
    )
    return _with_fix_for_shapes(evidence, text, _stack(evidence))


def _with_fix_for_shapes(evidence: Evidence, text: str, stack: Stack) -> Explanation:
    if evidence.run.timeline.settings.get("cudnn_benchmark"):
        text += " cudnn.benchmark is on, and tunes again for each."
    return Explanation(text, evidence.advise(FEWER_SHAPES), stack)


def _explain_size(evidence: Evidence) -> Explanation:
    ratio = evidence.now("input_size") / max(evidence.usual("input_size"), 1)
    return Explanation(
        f"Their inputs are {number(ratio)} times as large, and their elements number "
        f"{evidence.against('input_size', whole)}. That is more work, not a fault.",
        evidence.advise(CAP_LENGTH),
        ()
        if evidence.run.on_device
        else _stack(evidence),  # The host waits wherever it happens to be.
    )


def _stack(evidence: Evidence) -> Stack:
    """A sync only waited for the work, and on a device so did any line outside the model."""
    accounts = [
        a for a, _ in evidence.accounts if a.is_plain and (a.in_model or not evidence.run.on_device)
    ]
    return next((each.stack for each in accounts if each.stack), ())


def _size_is_usually_normal(diff: Diff, sizes: Floats) -> Bools:
    """Whether most steps with an input at least as large took no longer than usual."""
    if diff.is_pooled:
        return np.zeros(1, bool)
    run = diff.run
    took = run.took_s
    longer = took > LARGER * np.median(took[diff.reference])
    everyone, slow = np.sort(sizes[run.settled]), np.sort(sizes[run.settled & longer])
    at = sizes[diff.rows]
    as_large = len(everyone) - np.searchsorted(everyone, at)
    also_slow = len(slow) - np.searchsorted(slow, at)
    return np.asarray((as_large > 0) & (also_slow <= MIN_SLOW_SHARE * as_large))


def _size_recurs(diff: Diff, sizes: Floats) -> Bools:
    if diff.is_pooled:
        return np.zeros(1, bool)
    _, inverse, counts = np.unique(sizes[diff.rows], return_inverse=True, return_counts=True)
    return counts[inverse] > 1


CAUSES = [
    Cause(
        "new_shape",
        "new input shapes",
        Tier.COUNTED,
        _claim_new_shapes_of_most_steps,
        when=in_normal_steps,
    ),
    Cause(
        "larger_input",
        "larger inputs",
        Tier.COUNTED,
        _claim_plain_time,
        when=in_slower_steps,
        before={
            "allocator.device_allocations": "a new or larger input is why more memory is needed",
            "precision.subnormals": "it claims only the time that the input's size accounts for",
        },
    ),
]
