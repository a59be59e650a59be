"""Findings for what every step pays."""

from collections.abc import Iterator

import numpy as np

from stepprof.analysis import causes
from stepprof.analysis.attribution import gather_claims, lost_seconds, make_finding
from stepprof.analysis.contrast import Contrast
from stepprof.analysis.report import Finding
from stepprof.analysis.run import Run
from stepprof.analysis.units import duration
from stepprof.recording.frames import user_frame

# The least that is worth telling: a share of the step, and seconds a step.
DEVICE_FLOOR = (0.1, 0.0005)
FLOORS = {
    "gc": (0.1, 0.001),
    "data_wait": (0.2, 0.003),
    "cpu_contention": (0.55, 0.005),
    "gil_contention": (0.3, 0.002),
    "host_sync": DEVICE_FLOOR,
    "device_copy": DEVICE_FLOOR,
    "cpu_op": DEVICE_FLOOR,
    "allocator": DEVICE_FLOOR,
}
DEFAULT_FLOOR = (0.2, 0.003)
MIN_LOSS_S, MIN_CONTENTION_S = 0.05, 2.0


def steady_findings(run: Run) -> Iterator[Finding]:
    rows = np.flatnonzero(run.normal)
    contrast = Contrast.of_means(run, rows, rows[:0])
    step_s = max(contrast.excess[0], contrast.value(run.counter("device_span_s"))[0])
    steps = float(run.weights[~run.stub].sum())
    for claim in gather_claims(contrast, causes.OF_EVERY_STEP):
        share, seconds = FLOORS.get(claim.cause, DEFAULT_FLOOR)
        lost = float(lost_seconds(contrast, claim)[0])
        least = MIN_CONTENTION_S if claim.cause == "cpu_contention" else MIN_LOSS_S
        if run.live and lost * steps < least:
            continue
        if lost >= max(share * step_s, seconds):
            finding = make_finding(contrast, claim, np.array([0]), "every_step", steps)
            finding.steps = []
            yield finding
    yield from _debug_modes(contrast, steps)


def _debug_modes(contrast: Contrast, steps: float) -> Iterator[Finding]:
    timeline = contrast.run.timeline
    if timeline.settings.get("anomaly_detection"):
        seen = float(sum(each[0] for each in contrast.by_place("debug_mode").values()))
        stacks = [event.stack for event in timeline.events if event.kind == "debug_mode"]
        yield Finding(
            pattern="every_step",
            cause="debug_mode",
            steps=[],
            lost_s=seen * steps or None,
            evidence="Anomaly detection is on: it saves a traceback for every op and checks every "
            "gradient." + (f" The tracebacks alone took {duration(seen)} a step." if seen else ""),
            fix="remove set_detect_anomaly(True) or detect_anomaly() once the NaN is found.",
            site=user_frame(stacks[0]) if stacks else None,
        )
    if timeline.settings.get("launch_blocking"):
        yield Finding(
            pattern="every_step",
            cause="debug_mode",
            steps=[],
            lost_s=None,
            evidence="CUDA_LAUNCH_BLOCKING=1 makes the host wait for every kernel.",
            fix="unset CUDA_LAUNCH_BLOCKING.",
        )
