"""From the ranks of a job to its findings."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from stepprof.analysis.findings.causes.communication import exchange_s
from stepprof.analysis.findings.finding import Finding
from stepprof.analysis.ranks.blame import Blame
from stepprof.analysis.ranks.collector import join_staggered_collections
from stepprof.analysis.ranks.job_steps import JobSteps
from stepprof.analysis.ranks.jobs import Job, missing_ranks
from stepprof.analysis.ranks.lasting import merge_lasting
from stepprof.analysis.ranks.lineup import Lineup, line_up
from stepprof.analysis.ranks.stalls import JobStall, count_loss_once, merge_stalls, same_line
from stepprof.analysis.ranks.stragglers import stragglers
from stepprof.analysis.ranks.views import make_views
from stepprof.analysis.ranks.waits import Waits
from stepprof.analysis.ranks.words import name_ranks, upper_first
from stepprof.analysis.run import Run
from stepprof.analysis.units import duration
from stepprof.recording.model import Floats, Ints, Timeline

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
    runs = [(Run(view.timeline, live), view.owners) for view in make_views(waits)]
    levels = [_level(run, lineup) for run, _ in runs]
    job_level = np.max(levels, axis=0)
    stalls, lasting, exchange = [], [], None
    for (run, owners), level in zip(runs, levels, strict=True):
        # An exchange is every rank's alike, and only the latest rank's step is the job's.
        if is_latest := waits.own_levels.argmax() in owners:
            exchange = exchange_s(run, np.flatnonzero(run.normal))
        for finding in find(run):
            if finding.is_spike or finding.pattern == "warmup":
                stalls.append(JobStall.of(finding, run, owners, waits, job_level - level))
            elif is_latest or finding.cause != "communication":
                lasting.append((finding, np.unique(owners)))
    stalls = join_staggered_collections(merge_stalls(stalls, waits), waits)
    if any(stall.finding.cause == "gc" and len(stall.finders) > 1 for stall in stalls):
        # In a large job some rank collects in every step, and those are the same seconds.
        lasting = [pair for pair in lasting if pair[0].cause != "gc" or len(pair[1]) == 1]
    job = JobSteps(waits, np.concatenate([lineup.numbers[:0], *(each.columns for each in stalls)]))
    blames = merge_lasting(lasting, waits, job)
    if len(lineup.ranks) > 1:  # A line that only one rank runs makes that rank a straggler.
        blames = [each for each in blames if not _is_one_ranks_line(each)]
    blames += list(stragglers(waits, job, blames, live))
    blames += count_loss_once(stalls, waits, job_level)
    findings = [each.finding(lineup, missing) for each in blames]
    findings += _missing_rank_findings(waits, missing, find)
    findings += _unread_rank_findings(waits, findings, find)
    return JobFindings(findings, exchange)


def _level(run: Run, lineup: Lineup) -> Floats:
    """What a view's steps take without their stalls, in each column. It follows a shift."""
    level = np.zeros(len(lineup.numbers))
    found = run.device_detection if run.on_device else run.detection
    level[lineup.columns(run.timeline.numbers.tolist())] = found.baseline_s
    return level


def _is_one_ranks_line(blame: Blame) -> bool:
    is_line = (blame.found.pattern, blame.found.cause) == ("every_step", "user_code")
    return is_line and blame.rank is not None


def _spikes_in(late_s: Floats, waits: Waits, find: Find) -> Iterator[tuple[Finding, Ints]]:
    """The stalls in steps that are late by so much, each with its columns."""
    timeline = Timeline.from_durations(waits.own_levels.max() + late_s)
    timeline.numbers = waits.lineup.numbers
    for finding in find(Run(timeline, live=True)):
        if finding.is_spike:
            yield finding, waits.lineup.columns(finding.steps)


def _missing_rank_findings(waits: Waits, missing: list[int], find: Find) -> Iterator[Finding]:
    """A rank may lack only some steps: its recording can end while it trains on."""
    if not waits.for_missing.any():
        return
    for finding, columns in _spikes_in(waits.for_missing, waits, find):
        if waits.for_missing[columns].any():
            lacking = waits.lineup.ranks[np.isnan(waits.own[:, columns]).any(axis=1)]
            absent, waited_s = [*missing, *lacking.tolist()], waits.for_missing[columns].mean()
            yield replace(
                finding,
                cause="straggler",
                rank=absent[0] if len(absent) == 1 else None,
                evidence=f"Every recorded rank waited {duration(waited_s)} "
                f"longer in a collective, so the time went to {name_ranks(absent)}, missing here, "
                "or to the network.",
                fix="record every rank into one folder, and report on that folder.",
                change=None,
            )


def _unread_rank_findings(waits: Waits, known: list[Finding], find: Find) -> Iterator[Finding]:
    """Stalls that many ranks take turns at lie mostly on ranks that were not read in full."""
    lineup = waits.lineup
    if lineup.unread is None:
        return
    late_s = np.maximum(lineup.surveyed("late_s") - lineup.surveyed("gc_s"), 0)
    late_s[lineup.columns([step for each in known if each.is_spike for step in each.steps])] = 0
    for finding, columns in _spikes_in(late_s, waits, find):
        ranks = set(lineup.surveyed("latest")[columns].astype(int).tolist())
        yield replace(
            finding,
            cause="straggler",
            rank=min(ranks) if len(ranks) == 1 else None,
            evidence=f"{upper_first(name_ranks(ranks))} held up the others in turn, for "
            f"{duration(late_s[columns].mean())} a time. Only their step times were read.",
            fix="give one of these ranks' files to `stepprof report`, to see its cause.",
            change=None,
        )


def _add_to_earlier(earlier: list[Finding], findings: list[Finding]) -> None:
    """What comes back after a restart is the same finding."""

    def add(one: float | None, other: float | None) -> float | None:
        return one if other is None else (one or 0) + other

    count = len(earlier)
    for finding in findings:
        at = next((n for n in range(count) if _recurs(finding, earlier[n])), None)
        if at is None:
            earlier.append(finding)
            continue
        earlier[at] = replace(
            same := earlier[at],
            steps=same.steps + finding.steps,
            lost_s=add(same.lost_s, finding.lost_s),
            waited_s=add(same.waited_s, finding.waited_s),
            lost_range_s=None,
        )


def _recurs(finding: Finding, other: Finding) -> bool:
    keys = [(each.pattern, each.rank, round(each.period or 0)) for each in (finding, other)]
    return keys[0] == keys[1] and same_line(finding, other)
