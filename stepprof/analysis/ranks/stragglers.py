"""A rank that is always the last, and where it spends the time that its peers do not."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from stepprof.analysis.changes import Advice, Facts, advise
from stepprof.analysis.changes.parallel import BALANCE_RANKS
from stepprof.analysis.findings.finding import Finding
from stepprof.analysis.findings.significance import LEAST
from stepprof.analysis.ledger.across import BookedSteps, LineDiff, diff_lines
from stepprof.analysis.ledger.booking import book, line_folder
from stepprof.analysis.ranks.blame import Blame
from stepprof.analysis.ranks.exchanges import stage_of
from stepprof.analysis.ranks.job_steps import JobSteps
from stepprof.analysis.ranks.lineup import levels
from stepprof.analysis.ranks.stalls import SHARED
from stepprof.analysis.ranks.waits import Waits, is_waiting
from stepprof.analysis.ranks.words import name_ranks, upper_first
from stepprof.analysis.run import Run
from stepprof.analysis.units import duration
from stepprof.recording.frames import Frame, Stack, line_key
from stepprof.recording.model import Floats, Ints, Timeline

MIN_STEPS = 10
MIN_LEAD_S, MIN_LEAD_SHARE = 0.003, 0.1
CONSISTENT_SHARE = 0.8
WAITING = ("communication", "host_sync", "device_copy")  # Their lines only meet the lateness.


class Reason(NamedTuple):
    """What the late rank does that the usual one does not."""

    sentences: list[str]
    fix: str
    cause: str = "straggler"
    site: Frame | None = None
    library_site: Frame | None = None


def stragglers(waits: Waits, job: JobSteps, known: list[Blame], live: bool) -> Iterator[Blame]:
    """The stages of a pipeline do different work, so a rank is compared only within its own."""
    stages: dict[object, list[int]] = defaultdict(list)
    for member, timeline in enumerate(waits.lineup.timelines):
        stages[stage_of(timeline)].append(member)
    for members in stages.values():
        yield from _find_straggler(np.array(members), waits, job, known, live)


def _find_straggler(
    peers: Ints, waits: Waits, job: JobSteps, known: list[Blame], live: bool
) -> Iterator[Blame]:
    """A rank that takes longer in every step, as far as no finding says why."""
    lineup, own_s = waits.lineup, waits.own_levels
    order = peers[np.argsort(own_s[peers])]
    usual, last = int(order[(len(order) - 1) // 2]), int(order[-1])
    lead = float(own_s[last] - own_s[usual])
    gaps = waits.own[last] - waits.own[usual]
    gaps = gaps[~np.isnan(gaps)]
    if len(gaps) < MIN_STEPS or lead < max(MIN_LEAD_S, MIN_LEAD_SHARE * own_s[last]):
        return
    late = peers[own_s[peers] > own_s[last] - SHARED * lead]
    ranks = lineup.ranks[late].tolist()
    whose = ranks[0] if len(ranks) == 1 else None
    explained = sum(each.lost_s or 0 for each in known if each.rank in (*ranks, whose))
    lost = lead * len(gaps) * job.share_saved(late, slice(None), lead * len(gaps)) - explained
    if (gaps > lead / 4).mean() < CONSISTENT_SHARE or lost < explained:
        return
    reason = _find_reason(waits, last, usual, lead, live)
    if reason.cause != "straggler" and lost <= LEAST["every_step"][1].total_s:
        return
    work = "works" if len(ranks) == 1 else "work"
    sentences = [
        f"{upper_first(name_ranks(ranks))} {work} for {duration(own_s[last])} a step, against "
        f"{duration(own_s[usual])} on rank {lineup.ranks[usual]}, which waits for the difference.",
        *reason.sentences,
    ]
    sizes = [np.median(lineup.timelines[n].counters.get("input_size", 0)) for n in (last, usual)]
    advice = Advice(reason.fix)
    if sizes[0] - sizes[1] > MIN_LEAD_SHARE * sizes[0]:
        # The work must still be done, so the ranks would meet at their mean.
        lost *= min(float(own_s[last] - own_s[peers].mean()) / lead, 1)
        sentences.append(f"Its inputs are {sizes[0] / max(sizes[1], 1):.1f} times as large.")
        advice = advise(Facts(Run(lineup.timelines[last], live), "straggler"), BALANCE_RANKS)
    finding = Finding(
        pattern="every_step",
        cause=reason.cause,
        steps=[],
        lost_s=lost,
        waited_s=0.0,
        evidence=" ".join(sentences),
        fix=advice.text,
        change=advice.change,
        site=reason.site,
        library_site=reason.library_site,
    )
    yield Blame(finding, lost, whose)


def _find_reason(waits: Waits, late: int, usual: int, lead: float, live: bool) -> Reason:
    lineup = waits.lineup
    pair = [lineup.timelines[member] for member in (late, usual)]

    def more_of(columns: list[Floats | None]) -> float:
        mine, theirs = (0 if c is None else np.median(np.nan_to_num(c)) for c in columns)
        return float(mine - theirs)

    if more_of([each.counters.get("runqueue_s") for each in pair]) > SHARED * lead:
        fix = "give each rank cores of its own, or run fewer threads and workers."
        return Reason(["Most of that it spends waiting for a core."], fix, "cpu_contention")
    sentences = []
    fix = "even out the work between the ranks, or check the late rank's device and machine."
    is_hosts = waits.on_device is None  # A device's host is as late as its next sync makes it.
    phases = {name: more_of([each.phases.get(name) for each in pair]) for name in pair[0].phases}
    phase = max(phases, key=phases.__getitem__, default="other")
    if (phase == "data" or (is_hosts and phase != "other")) and phases[phase] > SHARED * lead:
        sentences.append(f"Most of it is in the {phase} phase.")
    if waits.on_device is not None:
        busy = lineup.counter("device_s") - waits.on_device
        if np.diff(levels(busy[[usual, late]]))[0] > SHARED * lead:
            sentences.append("That is its device's time.")
            fix = "check that device's clock and cooling, and look for other jobs on it."
    line = _longest_line(waits, late, usual, lead, live)
    if line is None or line.grown_s <= SHARED * lead:
        return Reason(sentences, fix)
    sentences.append(f"This line takes {duration(min(line.grown_s, lead))} more there.")
    fix = "make this line cheaper on that rank, or spread its work over all ranks."
    return Reason(sentences, fix, site=line.after.site, library_site=line.after.library_site)


def _longest_line(waits: Waits, late: int, usual: int, lead: float, live: bool) -> LineDiff | None:
    """The line that takes the most more on the late rank."""
    lineup, calm = waits.lineup, waits.excess[late] < lead  # Its stalls have their own findings.
    theirs, mine = (_book(lineup.timelines[n], lineup.rows[n, calm], live) for n in (usual, late))
    return next(iter(diff_lines([theirs], [mine], line_key, without=WAITING)), None)


def _book(timeline: Timeline, rows: Ints, live: bool) -> BookedSteps:
    """The time in which a line waits for other ranks is booked to no line."""

    def fold(stack: Stack) -> Stack:
        return () if is_waiting(stack) else by_line(stack)

    run = Run(timeline, live)
    by_line = line_folder(run)
    return BookedSteps(book(run, fold), rows[rows >= 0])
