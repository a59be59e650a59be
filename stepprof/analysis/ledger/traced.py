"""Tells which sampled stacks stand in an op that a traced step showed to be suspect."""

from collections import defaultdict
from collections.abc import Hashable

import numpy as np

from stepprof.analysis.run import Run
from stepprof.recording.frames import Stack, user_frame
from stepprof.recording.model import Floats, OpTrace, TracedOp

KINDS = ("host_sync", "device_copy", "cpu_op")
MIN_OP_SHARE = 0.3  # Of a line's time, for the line to count as that of its CPU ops.


def suspect_ops(trace: OpTrace) -> list[TracedOp]:
    """Those that no wrapper times. A backward pass is left out, as it is timed only as a whole."""
    ops = (op for op in trace.ops if op.site.kind in KINDS and not op.explicit)
    return [op for op in ops if op.site.op != "backward"]


def label_traced_stacks(run: Run, tick_s: float) -> dict[int, str]:
    """The kind of op, by index into the timeline's stacks."""
    stacks_at = defaultdict(list)
    for number, stack in enumerate(run.timeline.stacks if run.timeline.traces else ()):
        stacks_at[_spot(stack)].append(number)
    labels: dict[int, str] = {}
    for trace in run.timeline.traces:
        by_spot: dict[Hashable, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        for op in suspect_ops(trace):
            by_spot[_spot(op.site.stack)][op.site.kind] += op.seconds
        surely_s = _sure_seconds(run, trace, tick_s) if by_spot else np.zeros(0)
        for spot, kinds in by_spot.items():
            kind, numbers = max(kinds, key=kinds.__getitem__), stacks_at[spot]
            # A line can run a small op and spend its time on something else.
            if kind != "cpu_op" or kinds[kind] >= MIN_OP_SHARE * surely_s[numbers].sum():
                labels |= dict.fromkeys(numbers, kind)
    return labels


def _spot(stack: Stack) -> Hashable:
    return user_frame(stack), stack[-1:]


def _sure_seconds(run: Run, trace: OpTrace, tick_s: float) -> Floats:
    """The least that each stack takes in a step like the traced one, given the sampling error."""
    is_slow = trace.row in run.detection.slow
    alike = run.settled & ~run.normal if is_slow else run.normal
    samples, count = run.samples[alike[run.samples["row"]]], len(run.timeline.stacks)
    seen = np.bincount(samples["stack"], samples["seconds"], count)
    variance = np.bincount(samples["stack"], np.minimum(samples["seconds"], tick_s) ** 2, count)
    return np.asarray(np.maximum(seen - 2 * np.sqrt(variance), 0) / max(alike.sum(), 1))
