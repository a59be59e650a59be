"""`debug_mode`: a setting shows it, so it is reported whatever it costs and claims no time."""

from collections.abc import Iterator

from stepprof.analysis.findings.cause import Cause
from stepprof.analysis.findings.diff import Diff
from stepprof.analysis.findings.finding import Finding
from stepprof.analysis.units import duration
from stepprof.recording.frames import user_frame


def debug_mode_findings(diff: Diff, steps: float) -> Iterator[Finding]:
    timeline = diff.run.timeline
    if timeline.settings.get("anomaly_detection"):
        seen = float(diff.grown[0, diff.columns("debug_mode")].sum())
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


CAUSES = [Cause("debug_mode", "a debug mode is on")]
