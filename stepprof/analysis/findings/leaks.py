"""A finding for device memory that keeps growing. It costs no time until it runs out."""

from collections.abc import Iterator

import numpy as np

from stepprof.analysis.changes import Facts
from stepprof.analysis.changes.memory import KEEP_LESS
from stepprof.analysis.findings.finding import Finding
from stepprof.analysis.run import Run
from stepprof.analysis.units import size
from stepprof.recording.frames import user_frame
from stepprof.recording.model import Ints

MIN_LEAK_BYTES = 16e6
LEAK_PARTS = 5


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
        fix=KEEP_LESS.wording(Facts(run, "allocator")),
        change=KEEP_LESS.name,
        site=user_frame(stack),
    )
