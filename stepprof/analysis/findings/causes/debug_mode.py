"""`debug_mode`: a setting shows it, so it is reported whatever it costs and claims no time."""

from collections.abc import Iterator

from stepprof.analysis.changes import Facts
from stepprof.analysis.changes.debugging import NO_ANOMALY_MODE, NO_LAUNCH_BLOCKING
from stepprof.analysis.findings.cause import Cause
from stepprof.analysis.findings.diff import Diff
from stepprof.analysis.findings.finding import Finding
from stepprof.analysis.units import duration
from stepprof.recording.frames import user_frame


def debug_mode_findings(diff: Diff, steps: float) -> Iterator[Finding]:
    timeline, facts = diff.run.timeline, Facts(diff.run)
    if NO_ANOMALY_MODE.applies(facts):
        seen = float(diff.grown[0, diff.columns("debug_mode")].sum())
        stacks = [event.stack for event in timeline.events if event.kind == "debug_mode"]
        yield Finding(
            pattern="every_step",
            cause="debug_mode",
            steps=[],
            lost_s=seen * steps or None,
            evidence="Anomaly detection is on: it saves a traceback for every op and checks every "
            "gradient." + (f" The tracebacks alone took {duration(seen)} a step." if seen else ""),
            fix=NO_ANOMALY_MODE.wording(facts),
            change=NO_ANOMALY_MODE.name,
            site=user_frame(stacks[0]) if stacks else None,
        )
    if NO_LAUNCH_BLOCKING.applies(facts):
        yield Finding(
            pattern="every_step",
            cause="debug_mode",
            steps=[],
            lost_s=None,
            evidence="CUDA_LAUNCH_BLOCKING=1 makes the host wait for every kernel.",
            fix=NO_LAUNCH_BLOCKING.wording(facts),
            change=NO_LAUNCH_BLOCKING.name,
        )


CAUSES = [Cause("debug_mode", "a debug mode is on")]
