"""Findings for what every step pays."""

from collections.abc import Iterator

from stepprof.analysis.findings.causes import find_deltas
from stepprof.analysis.findings.deltas import Evidence
from stepprof.analysis.findings.diff import Diff, diff_means
from stepprof.analysis.findings.explain import POOLED, explain
from stepprof.analysis.findings.finding import Finding
from stepprof.analysis.findings.savings import SavingsBudget
from stepprof.analysis.findings.significance import is_large, is_sure
from stepprof.analysis.ledger import Ledger
from stepprof.analysis.run import Run
from stepprof.analysis.units import duration
from stepprof.recording.frames import user_frame
from stepprof.recording.model import Ints


def steady_findings(
    run: Run, ledger: Ledger, rows: Ints, budget: SavingsBudget
) -> Iterator[Finding]:
    """`rows` are normal steps. They are set against nothing."""
    diff, steps = diff_means(run, ledger, rows, rows[:0]), float(run.weights[~run.stub].sum())
    for delta in find_deltas(diff):
        case = Evidence(diff, delta, POOLED)
        lost = budget.offer(case, steps)
        if is_large(run, "every_step", delta, delta.lost, lost) and is_sure(case):
            finding = explain(case, "every_step", steps, budget)
            finding.steps = []
            yield finding
    yield from _debug_modes(diff, steps)


def _debug_modes(diff: Diff, steps: float) -> Iterator[Finding]:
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
