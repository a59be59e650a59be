"""`many_small_ops`: Python loops of tiny ops, and models that are too small for their device."""

import math
import re
from collections import Counter
from typing import NamedTuple

import numpy as np

from stepprof.analysis.changes import Advice, Change, Facts
from stepprof.analysis.changes.lines import FOREACH_OPS, VECTORIZE
from stepprof.analysis.changes.model import FEWER_LAUNCHES, FOREACH_OPTIMIZER, FUSED_OPTIMIZER
from stepprof.analysis.findings.cause import Cause, Tier
from stepprof.analysis.findings.causes.model_work import may_hold_waste
from stepprof.analysis.findings.deltas import PRESENT_SHARE, Evidence, Explanation, UnclaimedTime
from stepprof.analysis.findings.line_ops import LineOps, TracedLines
from stepprof.analysis.run import Run
from stepprof.analysis.run.labels import passes_through
from stepprof.analysis.units import duration, place
from stepprof.recording.frames import Stack, user_frame
from stepprof.recording.model import Floats

MANY_OPS = 100  # On one line in one step.
SMALL_OP_S = 30e-6  # An op that takes less spends most of that on being called.
TINY_ELEMENTS = 4096  # Going through so many takes less time than a call does.
MAX_LAUNCH_S = 200e-6  # A line that takes more for each op does something besides launching.
LAUNCH_BOUND_SHARE = 0.5
_SHAPE = re.compile(r"\[.*?\]")


class Loop(NamedTuple):
    shares: Floats
    seconds: float
    calls: int
    stack: Stack
    change: Change


def _claim_loops(unclaimed: UnclaimedTime) -> None:
    """All loops have one cause, so they make one finding however small each is."""
    lines = unclaimed.traced_lines
    loops = [
        Loop(shares, float(unclaimed.left(shares)[0]), line.calls, lines.stack_of(line), change)
        for line in lines
        if line.calls >= MANY_OPS and (change := _choose_change(unclaimed, lines, line))
        for shares in [lines.shares(line)]
    ]
    loops.sort(key=lambda each: -each.seconds)
    loops = [each for each in loops if each.seconds > PRESENT_SHARE * loops[0].seconds]

    def explain(evidence: Evidence) -> Explanation:
        text = f"{sum(each.calls for each in loops):,} small ops take {evidence.took}"
        if (evidence.by_account * lines.in_backward[evidence.delta.columns]).any():
            text += " with their part of backward"
        text += ", and the device idles meanwhile." if evidence.run.on_device else "."
        sites = [user_frame(each.stack) for each in loops]
        if len(set(sites)) > 1:
            named = zip(sites, loops, strict=True)
            parts = [f"{place(site)} ({duration(each.seconds)})" for site, each in named if site]
            text += f" They are at {', '.join(parts[:4])}."
        first, *more = dict.fromkeys(each.change.wording(evidence.facts()) for each in loops)
        fix = Advice(" Also ".join([first, *more]), loops[0].change.name)
        return Explanation(text, fix, loops[0].stack, tuple(filter(None, sites)))

    if loops:
        shares = np.minimum(sum(each.shares for each in loops), 1)
        unclaimed.claim(shares, "many_small_ops", explain, fix_only_reduces_cost=True)


def _choose_change(unclaimed: UnclaimedTime, lines: TracedLines, line: LineOps) -> Change | None:
    """None unless the line runs a loop that one call could replace."""
    on_device = unclaimed.diff.run.on_device
    if any(passes_through(op.site.stack[-1:], "torch/optim/") for op in line.ops):
        # A fused update also reads each tensor only once, so it helps whatever their size.
        if sum(op.calls for op in line.ops if op.site.op.endswith("_")) < MANY_OPS:
            return None
        facts = Facts(unclaimed.diff.run, "many_small_ops")
        return next((c for c in (FUSED_OPTIMIZER, FOREACH_OPTIMIZER) if c.applies(facts)), None)
    each_s = float(unclaimed.left(line.columns)[0]) / line.calls
    if (
        line.is_model
        or _runs_once_for_each_layer(unclaimed.diff.run, line)
        or not _has_small_ops(line, on_device)
        or each_s > MAX_LAUNCH_S
    ):
        return None
    if line.backward_share is not None:
        return VECTORIZE
    return FOREACH_OPS


def _has_small_ops(line: LineOps, on_device: bool) -> bool:
    """On a slow host every call takes long, but the size of its tensors still tells."""
    tiny_s = sum(op.seconds for op in line.ops if _is_on_tiny_tensors(op.site.shapes))
    return line.op_s / line.calls <= SMALL_OP_S * (1 + on_device) or 2 * tiny_s > line.op_s


def _is_on_tiny_tensors(shapes: str) -> bool:
    sizes = [math.prod(map(int, re.findall(r"\d+", each))) for each in _SHAPE.findall(shapes)]
    return bool(sizes) and "..." not in shapes and sum(sizes) <= TINY_ELEMENTS


def _runs_once_for_each_layer(run: Run, line: LineOps) -> bool:
    """A line of a layer's own `forward` repeats because the model has many such layers."""
    calls: Counter[str] = Counter()
    for op in line.ops:
        calls[op.site.op] += op.calls
    modules = run.timeline.timed_steps[-1].modules if run.timeline.timed_steps else {}
    path = f".{line.ops[0].site.module}"
    fitting = [each for each in modules if each.name and path.endswith(f".{each.name}")]
    kind = max(fitting, key=lambda each: len(each.name)).type if fitting else None
    layers = sum(time.calls for module, time in modules.items() if module.type == kind)
    return min(calls.values()) <= 2 * layers and line.calls < MANY_OPS * layers


def _claim_launch_bound_model(unclaimed: UnclaimedTime) -> None:
    diff, run, lines = unclaimed.diff, unclaimed.diff.run, unclaimed.traced_lines
    in_model = diff.is_plain & diff.in_model & ~lines.in_optimizer
    passes = [line for line in lines if line.backward_share is not None]
    seconds, calls = float(unclaimed.left(in_model)[0]), sum(line.calls for line in passes)
    # Backward launches about two kernels for each op of the forward pass.
    launches = 3 * calls
    is_launching = launches >= MANY_OPS and seconds < launches * MAX_LAUNCH_S
    if not (run.on_device and lines.saw_all and is_launching):
        return
    idle_s = float(diff.now(run.device_idle_s)[0]) - unclaimed.claimed_s
    step_s = float(diff.excess[0] - diff.grown[0] @ diff.columns("cpu_contention"))
    if min(seconds, idle_s) < LAUNCH_BOUND_SHARE * step_s:
        return

    def explain(evidence: Evidence) -> Explanation:
        return Explanation(
            f"Launching the model's {calls:,} ops and their gradients takes {evidence.took}, and "
            "the device runs them faster than they come.",
            evidence.advise(FEWER_LAUNCHES),
            lines.stack_of(max(passes, key=lambda line: line.calls)),
            sites=(),
        )

    unclaimed.claim(in_model, "many_small_ops", explain, fix_only_reduces_cost=True)


SMALL_OPS = Cause("many_small_ops", "many small ops")
CAUSES = [
    SMALL_OPS.shown_by(
        "loops",
        Tier.SAMPLED,
        _claim_loops,
        when=may_hold_waste,
        before={"user_code.waste": "a loop of tiny ops is waste too, but has a more exact fix"},
    ),
    SMALL_OPS.shown_by(
        "launches",
        Tier.SAMPLED,
        _claim_launch_bound_model,
        when=may_hold_waste,
        after={"precision.doubles": "it takes all of the model's time that nothing else explains"},
    ),
]
