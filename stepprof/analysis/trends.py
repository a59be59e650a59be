"""Findings for steps that became slower and stayed so: shifts, drifts, leaks and long warm-ups."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from stepprof.analysis import causes
from stepprof.analysis.attribution import gather_claims, make_finding, unknown_claim
from stepprof.analysis.causes.allocator import GROWTH_FIX
from stepprof.analysis.contrast import Claim, Contrast
from stepprof.analysis.detection import Change, Detection
from stepprof.analysis.report import Finding
from stepprof.analysis.run import Run
from stepprof.analysis.spikes import VAGUE_CAUSES
from stepprof.analysis.units import duration, size
from stepprof.recording.frames import user_frame
from stepprof.recording.model import Floats, Ints

# A shared machine's speed wanders, and slows every line alike.
MACHINE_RATIO = 2.5
SLOW_START_RATIO = 1.2
MIN_RISE_S = 0.002
MIN_LOSS_S, MIN_SMALL_RISE_LOSS_S = 0.25, 2.0
MIN_SAMPLED_S = 0.25  # ten samples: with fewer, any line may have them by chance
MAX_DRIFT_BREAK = 0.2  # of the run
MIN_LEAK_BYTES = 16e6
LEAK_PARTS = 5
LOOP_EDGE_STEPS = 3
LONG_WARMUP_S, LONG_WARMUP_SHARE = 10.0, 0.1
_POOL = np.array([0])


def trend_findings(run: Run, detection: Detection, times: Floats) -> Iterator[Finding]:
    """`times` is the device's series where there is one: a filling queue shifts only the host's."""
    drifts = _join_drifts(detection.drifts, len(times))
    for pattern, changes in (("shift", detection.shifts), ("drift", drifts)):
        for change in changes:
            if change.after_s > change.before_s and not _is_new_loop(run, pattern, change):
                yield from _explain(run, pattern, change, times, changes)
    if detection.shifts and not run.live:
        yield from _slow_start(run, detection.shifts[0])


def _is_new_loop(run: Run, pattern: str, change: Change) -> bool:
    """Another loop does other work, so its steps' being longer is no slowdown."""
    first, last = change.row, change.end if pattern == "drift" else change.row
    return any(
        first - LOOP_EDGE_STEPS <= row <= last + LOOP_EDGE_STEPS for row in run.timeline.later_loops
    )


def _join_drifts(drifts: Sequence[Change], rows: int) -> list[Change]:
    """A busy spell of the machine breaks a drift in two, which goes on from where it had got."""
    joined: list[Change] = []
    for drift in drifts:
        last = joined[-1] if joined else None
        resumes = last is not None and 0.75 * last.after_s < drift.before_s < 1.25 * last.after_s
        if last is not None and resumes and 0 < drift.row - last.end < MAX_DRIFT_BREAK * rows:
            joined[-1] = replace(last, end=drift.end, after_s=drift.after_s)
        else:
            joined.append(drift)
    return joined


def _slow_start(run: Run, change: Change) -> Iterator[Finding]:
    """The run began at a slower level, and recovered by itself."""
    if change.before_s > SLOW_START_RATIO * change.after_s:
        yield Finding(
            pattern="shift",
            cause="unknown",
            steps=[int(run.timeline.numbers[change.row])],
            lost_s=None,
            evidence=f"A step went from {duration(change.before_s)} to {duration(change.after_s)}.",
            fix="find what changed at that step: it may be worth having from the start.",
            faster=True,
        )


def _explain(
    run: Run, pattern: str, change: Change, times: Floats, changes: Sequence[Change]
) -> Iterator[Finding]:
    normal = np.flatnonzero(run.normal)
    after = normal[(normal >= change.row) & (normal < change.end)]
    steps = float(run.weights[change.row : change.end].sum())
    if pattern == "drift":
        part = max(len(after) // 4, 1)
        before, after = after[:part], after[-part:]
    else:
        since = max((other.row for other in changes if other.row < change.row), default=0)
        before = normal[(normal >= since) & (normal < change.row)]
    if not len(before) or not len(after):
        return
    contrast = Contrast.of_means(run, after, before, times)
    excess = float(contrast.excess[0])
    if not excess:
        return
    if pattern == "drift":
        rows = normal[(normal >= change.row) & (normal < change.end)]
        steps *= max(float(times[rows].mean()) - change.before_s, 0) / excess
    on_device = run.on_device and contrast.extra("device_sure_s")[0] > excess / 2
    claims = gather_claims(contrast, causes.OF_DEVICE_TIME if on_device else causes.OF_HOST_TIME)
    claims = [claim for claim in claims if claim.seconds[0] > 0.4 * excess]
    for claim in claims or [unknown_claim(contrast, contrast.excess, restate_time=False)]:
        if run.live and _may_be_the_machine(contrast, claim, change, steps):
            continue
        finding = make_finding(contrast, claim, _POOL, pattern, steps)
        finding.steps = [int(run.timeline.numbers[change.row])]
        went = f"A step went from {duration(change.before_s)} to {duration(change.after_s)}."
        finding.evidence = f"{went} {finding.evidence}".strip()
        yield finding


def _may_be_the_machine(contrast: Contrast, claim: Claim, change: Change, steps: float) -> bool:
    rise = change.after_s - change.before_s
    if rise < MIN_RISE_S or rise * steps < MIN_LOSS_S:
        return True
    if change.after_s > MACHINE_RATIO * change.before_s:
        return False
    if claim.cause in VAGUE_CAUSES:
        return rise * steps < 60  # in a long run it matters whoever is at fault
    if change.after_s < 1.5 * change.before_s and rise * steps < MIN_SMALL_RISE_LOSS_S:
        return True
    if claim.cause == "user_code":
        if claim.seconds[0] * len(contrast.rows) < MIN_SAMPLED_S:
            return True
        stack = claim.explain(_POOL).stack
        usual = sum(s for p, s in contrast.usual_by_place.items() if p.frame == user_frame(stack))
        return bool(claim.seconds[0] < (MACHINE_RATIO - 1) * usual)
    return False


def leak_findings(run: Run) -> Iterator[Finding]:
    if not run.has("device_allocated_bytes"):
        return
    rows: Ints = np.flatnonzero(~run.detection.warmup)[2:]
    if len(rows) < 4 * LEAK_PARTS:
        return
    live = run.counter("device_allocated_bytes")[rows]
    rises = np.diff([np.median(part) for part in np.array_split(live, LEAK_PARTS)])
    if rises.sum() < MIN_LEAK_BYTES or rises.min() < 0.25 * rises.mean():
        return
    per_step = rises.mean() * LEAK_PARTS / len(rows)
    ops = [op for trace in run.timeline.traces for op in trace.ops if op.site.kind == "allocator"]
    stack = max(ops, key=lambda op: op.bytes).site.stack if ops else ()
    yield Finding(
        pattern="drift",
        cause="allocator",
        steps=[int(run.timeline.numbers[rows[0]])],
        lost_s=None,
        evidence=f"Live device memory grows by {size(per_step)} a step, and has reached "
        f"{size(live.max())}. At this rate it will run out."
        + (" This line needed new memory in a traced step." if stack else ""),
        fix=GROWTH_FIX,
        site=user_frame(stack),
    )


def warmup_findings(run: Run) -> Iterator[Finding]:
    rows = np.flatnonzero(run.detection.warmup)
    if not len(rows):
        return
    rows = rows[run.duration[rows] >= 0.1 * run.duration[rows].max()]  # the rest would thin it
    contrast = Contrast.of_means(run, rows, np.flatnonzero(run.normal))
    steps = float(run.weights[rows].sum())
    if contrast.excess[0] * steps < max(LONG_WARMUP_S, LONG_WARMUP_SHARE * run.total_s):
        return
    claims = gather_claims(contrast, causes.OF_HOST_TIME)
    for claim in claims:
        if claim.seconds[0] > contrast.excess[0] / 2 and not claim.silent:
            finding = make_finding(contrast, claim, _POOL, "warmup", steps)
            finding.lost_s = None
            finding.fix = "none needed unless runs are short: it is paid once."
            yield finding
