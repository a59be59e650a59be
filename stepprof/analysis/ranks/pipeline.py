"""From the ranks of a job to its findings."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from stepprof.analysis.findings.causes.communication import exchange_s
from stepprof.analysis.findings.finding import Finding
from stepprof.analysis.ranks.collector import join_staggered_collections
from stepprof.analysis.ranks.jobs import Job, missing_ranks
from stepprof.analysis.ranks.lineup import Lineup, line_up
from stepprof.analysis.ranks.stalls import JobStall, count_loss_once, merge_stalls, same_line
from stepprof.analysis.ranks.stragglers import merge_lasting, straggler_findings
from stepprof.analysis.ranks.views import make_views
from stepprof.analysis.ranks.waits import Waits
from stepprof.analysis.ranks.words import name_ranks, upper_first
from stepprof.analysis.run import Run
from stepprof.analysis.units import duration
from stepprof.recording.model import Timeline

Find = Callable[[Run], list[Finding]]  # It analyses one process.


@dataclass
class JobFindings:
    findings: list[Finding] = field(default_factory=list)
    exchange_s: float | None = None  # In a normal step, without the waits for later ranks.


def job_findings(job: Job, find: Find) -> JobFindings:
    live, whole = job.recording.kind == "recording", JobFindings()
    for attempt in job.attempts:
        for lineup in line_up(attempt, job.recording.unread):
            missing = missing_ranks(lineup.timelines, lineup.unread) if live else []
            found = _lineup_findings(lineup, missing, find, live)
            _add_to_earlier(whole.findings, found.findings)
            whole.exchange_s = whole.exchange_s or found.exchange_s
    return whole


def _lineup_findings(lineup: Lineup, missing: list[int], find: Find, live: bool) -> JobFindings:
    waits = Waits(lineup, bool(missing))
    stalls, lasting, exchange = [], [], None
    for view in make_views(waits):
        run = Run(view.timeline, live)
        # An exchange is every rank's alike, and only the latest rank's step is the job's.
        if is_latest := waits.own_levels.argmax() in view.owners:
            exchange = exchange_s(run, np.flatnonzero(run.normal))
        for finding in find(run):
            if finding.is_spike or finding.pattern == "warmup":
                stalls.append(JobStall.of(finding, run, view.owners, waits))
            elif is_latest or finding.cause != "communication":
                lasting.append((finding, np.unique(view.owners)))
    stalls = join_staggered_collections(merge_stalls(stalls, waits), waits)
    if any(stall.finding.cause == "gc" and len(stall.finders) > 1 for stall in stalls):
        # In a large job some rank collects in every step, and those are the same seconds.
        lasting = [pair for pair in lasting if pair[0].cause != "gc" or len(pair[1]) == 1]
    findings = merge_lasting(lasting, waits)
    if len(lineup.ranks) > 1:  # A line that only one rank runs makes that rank a straggler.
        findings = [f for f in findings if not _is_one_ranks_line(f)]
    findings += straggler_findings(waits, findings, live)
    findings += count_loss_once(stalls, waits)
    for finding in findings:
        if finding.cause == "communication" and missing:
            finding.evidence += (
                f" Part of that may be a wait for {name_ranks(missing)}, missing here."
            )
        if finding.cause == "unknown" and finding.rank is not None and len(lineup.ranks) > 1:
            finding.cause = "straggler"
    findings += _missing_rank_findings(waits, missing, find)
    findings += _unread_rank_findings(waits, findings, find)
    _fit_into_run(findings, float(np.nansum(waits.span, axis=1).max()))
    return JobFindings(findings, exchange)


def _is_one_ranks_line(finding: Finding) -> bool:
    is_line = (finding.pattern, finding.cause) == ("every_step", "user_code")
    return is_line and finding.rank is not None


def _fit_into_run(findings: list[Finding], total_s: float) -> None:
    """Cut the smaller losses until all fit into the run.

    One rank's lasting cost can overlap another rank's stalls, so both would claim those seconds.
    """
    for finding in sorted(findings, key=lambda each: -(each.lost_s or 0)):
        if finding.lost_s:
            finding.scale_loss(min(max(total_s, 0) / finding.lost_s, 1))
            total_s -= finding.lost_s


def _missing_rank_findings(waits: Waits, missing: list[int], find: Find) -> Iterator[Finding]:
    """A rank may lack only some steps: its recording can end while it trains on."""
    if not waits.for_missing.any():
        return
    lineup = waits.lineup
    timeline = Timeline.from_durations(waits.own_levels.max() + waits.for_missing)
    timeline.numbers = lineup.numbers
    for finding in find(Run(timeline, live=True)):
        columns = lineup.columns(finding.steps)
        if finding.is_spike and waits.for_missing[columns].any():
            absent = [*missing, *lineup.ranks[np.isnan(waits.own[:, columns]).any(axis=1)].tolist()]
            finding.cause, finding.rank = "straggler", absent[0] if len(absent) == 1 else None
            finding.evidence = (
                f"Every recorded rank waited {duration(waits.for_missing[columns].mean())} longer "
                f"in a collective, so the time went to {name_ranks(absent)}, missing here, or to "
                "the network."
            )
            finding.fix = "record every rank into one folder, and report on that folder."
            yield finding


def _unread_rank_findings(waits: Waits, known: list[Finding], find: Find) -> Iterator[Finding]:
    """Stalls that many ranks take turns at lie mostly on ranks that were not read in full."""
    lineup = waits.lineup
    if lineup.unread is None:
        return
    late_s = np.maximum(lineup.surveyed("late_s") - lineup.surveyed("gc_s"), 0)
    late_s[lineup.columns([step for each in known if each.is_spike for step in each.steps])] = 0
    timeline = Timeline.from_durations(waits.own_levels.max() + late_s)
    timeline.numbers = lineup.numbers
    for finding in find(Run(timeline, live=True)):
        if finding.is_spike:
            columns = lineup.columns(finding.steps)
            ranks = set(lineup.surveyed("latest")[columns].astype(int).tolist())
            finding.cause, finding.rank = "straggler", min(ranks) if len(ranks) == 1 else None
            finding.evidence = (
                f"{upper_first(name_ranks(ranks))} held up the others in turn, for "
                f"{duration(late_s[columns].mean())} a time. Only their step times were read."
            )
            finding.fix = "give one of these ranks' files to `stepprof report`, to see its cause."
            yield finding


def _add_to_earlier(earlier: list[Finding], findings: list[Finding]) -> None:
    """What comes back after a restart is the same finding."""
    candidates = list(earlier)
    for finding in findings:
        same = next((other for other in candidates if _recurs(finding, other)), None)
        if same is None:
            earlier.append(finding)
            continue
        same.steps += finding.steps
        same.lost_range_s = None
        if finding.lost_s is not None:
            same.lost_s = (same.lost_s or 0) + finding.lost_s
        if finding.waited_s is not None:
            same.waited_s = (same.waited_s or 0) + finding.waited_s


def _recurs(finding: Finding, other: Finding) -> bool:
    keys = [(each.pattern, each.rank, round(each.period or 0)) for each in (finding, other)]
    return keys[0] == keys[1] and same_line(finding, other)
