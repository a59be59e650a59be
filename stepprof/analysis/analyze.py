"""From a recording to a report."""

import numpy as np

from stepprof.analysis import ranks
from stepprof.analysis.findings.finding import Finding
from stepprof.analysis.findings.leaks import leak_findings
from stepprof.analysis.findings.savings import SavingsBudget
from stepprof.analysis.findings.significance import SAVED_OF_BOUND
from stepprof.analysis.findings.spikes import spike_findings
from stepprof.analysis.findings.steady import steady_findings
from stepprof.analysis.findings.trends import trend_findings, warmup_findings
from stepprof.analysis.ledger import Ledger, book
from stepprof.analysis.report import Report
from stepprof.analysis.run import Run
from stepprof.analysis.sections import summary, suspects
from stepprof.analysis.sections.normal_step import describe_normal_step, split_other
from stepprof.analysis.sections.summary import StepSummary
from stepprof.analysis.units import duration, place
from stepprof.recording.frames import user_frame
from stepprof.recording.model import PHASES, Recording, Timeline


def analyze_recording(recording: Recording) -> Report:
    if not all(map(len, recording.timelines)):  # a source that marks no steps
        return analyze_timeline(recording, 0)
    job = ranks.choose_job(recording)
    if not job.is_distributed:
        return analyze_timeline(job.recording, 0)
    found = ranks.job_findings(job, find_findings)
    findings = sorted(found.findings, key=importance)
    for finding in findings:
        if finding.is_mere_wait:
            finding.rank = None  # nobody is at fault
    report = analyze_timeline(job.recording, job.rank_to_show(findings), findings)
    report.normal_step.communication_s = found.exchange_s
    return report


def analyze_timeline(
    recording: Recording, index: int, of_job: list[Finding] | None = None
) -> Report:
    """`of_job` are the findings of all ranks, to stand in place of this timeline's own."""
    timeline = recording.timelines[index]
    failure = _describe_device_failure(recording)
    notes = [
        *filter(None, [failure]),
        *recording.notes,
        *timeline.notes,
        *(_notes_on_ending(timeline) if of_job is None else ()),
    ]
    if not len(timeline):
        return Report(
            recording,
            StepSummary(found_by=timeline.step_source),
            phases=dict.fromkeys(PHASES),
            suspects=suspects.find_suspects(timeline, None),
            device=timeline.device_totals,
            skipped_checks=timeline.skipped,
            notes=notes,
            shown=index,
        )
    run = Run(timeline, live=recording.kind == "recording")
    ledger = book(run)
    findings = find_findings(run, ledger) if of_job is None else of_job
    if of_job is None and (timeline.world_size > 1 or run.live):
        for finding in findings:
            finding.rank = timeline.rank
    suspect_ops = suspects.find_suspects(timeline, run)
    report = Report(
        recording,
        summary.summarise_steps(run),
        phases=summary.phase_totals(run),
        slow_steps=timeline.numbers[run.detection.slow].tolist(),
        findings=findings,
        suspects=suspect_ops,
        costliest_ops=suspects.costliest_ops(run, suspect_ops),
        slow_step_ops=suspects.slow_step_ops(run),
        device=suspects.live_device_totals(run) if run.live else timeline.device_totals,
        device_phases=summary.device_phase_totals(run),
        bound_by=summary.bound_by(run),
        overhead=summary.overhead(run),
        skipped_checks=summary.skipped_checks(run),
        notes=notes,
        shown=index,
        normal_step=describe_normal_step(run, ledger, findings),
        other=split_other(run, ledger),
        device_failure=failure,
    )
    report.run, report.ledger = run, ledger
    return report


def find_findings(run: Run, ledger: Ledger | None = None) -> list[Finding]:
    ledger = book(run) if ledger is None else ledger
    budget, calm = SavingsBudget(run, ledger), run.normal.copy()
    findings = spike_findings(run, ledger, budget)
    findings += trend_findings(run, ledger, budget, calm)
    findings += steady_findings(run, ledger, np.flatnonzero(calm & run.normal), budget)
    if all(finding.cause != "allocator" for finding in findings):
        findings += leak_findings(run)
    if not any(finding.faster for finding in findings if run.live):
        findings += warmup_findings(run, ledger, budget)
    return sorted(findings, key=importance)


def importance(finding: Finding) -> tuple[int, float]:
    """Real losses first, largest first; then mere waits."""
    if finding.pattern == "warmup":
        return 2, 0.0
    if finding.is_mere_wait:
        return 1, -(finding.waited_s or 0)
    return 0, -(finding.lost_s or 0) * (SAVED_OF_BOUND if finding.lost_is_bound else 1)


def _notes_on_ending(timeline: Timeline) -> list[str]:
    notes = [] if timeline.finished else ["The run is still going, or was killed."]
    if timeline.open_step is not None:
        frame = user_frame(timeline.open_step.stack)
        where = f" at {place(frame)} in {frame.function}" if frame is not None else ""
        age = duration(timeline.open_step.seconds)
        notes.append(f"A last step did not end: it had run for {age}{where}.")
    return notes


def _describe_device_failure(recording: Recording) -> str | None:
    """A kernel's error shows only at a later call, so no step or line is named."""
    for timeline in recording.timelines:
        for event in timeline.events:
            if event.kind == "device_error":
                whose = f"Rank {timeline.rank}'s" if timeline.world_size > 1 else "The"
                return (
                    f"{whose} device failed ({event.detail}). "
                    "With CUDA_LAUNCH_BLOCKING=1, the program's traceback shows the line."
                )
    return None
