"""What lasts: costs of every step, shifts and drifts, and a rank that is always the last."""

from collections import defaultdict
from collections.abc import Hashable, Iterator

import numpy as np

from stepprof.analysis.findings.finding import Finding
from stepprof.analysis.findings.significance import LEAST, OF_THE_MACHINE
from stepprof.analysis.ledger.booking import book, line_folder
from stepprof.analysis.ledger.lines import Line, Lines
from stepprof.analysis.ranks.exchanges import stage_of
from stepprof.analysis.ranks.lineup import levels
from stepprof.analysis.ranks.stalls import HIDDEN_SHARE, SHARED, same_line, say_who
from stepprof.analysis.ranks.views import RANKS_ALONE
from stepprof.analysis.ranks.waits import Waits, is_waiting
from stepprof.analysis.ranks.words import name_ranks, upper_first
from stepprof.analysis.run import Run
from stepprof.analysis.units import duration
from stepprof.recording.frames import Stack, line_key
from stepprof.recording.model import Floats, Ints, Timeline

MIN_STEPS = 10
MIN_LEAD_S, MIN_LEAD_SHARE = 0.003, 0.1
CONSISTENT_SHARE = 0.8
SHIFT_WINDOW = 50
WAITING = ("communication", "host_sync", "device_copy")  # Their lines only meet the lateness.


def merge_lasting(found: list[tuple[Finding, Ints]], waits: Waits) -> list[Finding]:
    """Each finding comes with the members in whose steps it was found."""
    merged: list[tuple[Finding, set[int]]] = []
    for finding, members in sorted(found, key=lambda p: (_is_vague(p[0]), -(p[0].lost_s or 0))):
        finders = next((them for other, them in merged if _is_same(finding, other, waits)), None)
        if finders is None:
            merged.append((finding, set(members.tolist())))
        else:
            finders.update(members.tolist())
    for finding, finders in merged:
        _name_rank(finding, sorted(finders), waits)
    return [finding for finding, _ in merged]


def straggler_findings(waits: Waits, known: list[Finding], live: bool) -> Iterator[Finding]:
    """The stages of a pipeline do different work, so a rank is compared only within its own."""
    stages: dict[object, list[int]] = defaultdict(list)
    for member, timeline in enumerate(waits.lineup.timelines):
        stages[stage_of(timeline)].append(member)
    for members in stages.values():
        yield from _find_straggler(np.array(members), waits, known, live)


def _find_straggler(
    peers: Ints, waits: Waits, known: list[Finding], live: bool
) -> Iterator[Finding]:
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
    lost = lead * len(gaps) * _share_latest(late, slice(None), waits) - explained
    if (gaps > lead / 4).mean() < CONSISTENT_SHARE or lost < explained:
        return
    work = "works" if len(ranks) == 1 else "work"
    finding = Finding(
        pattern="every_step",
        cause="straggler",
        steps=[],
        lost_s=lost,
        waited_s=0.0,
        rank=whose,
        evidence=f"{upper_first(name_ranks(ranks))} {work} for "
        f"{duration(own_s[last])} a step, against {duration(own_s[usual])} on rank "
        f"{lineup.ranks[usual]}, which waits for the difference.",
        fix="even out the work between the ranks, or check the late rank's device and machine.",
    )
    _add_difference(finding, waits, last, usual, lead, live)
    sizes = [np.median(lineup.timelines[n].counters.get("input_size", 0)) for n in (last, usual)]
    if sizes[0] - sizes[1] > MIN_LEAD_SHARE * sizes[0]:
        # The work must still be done, so the ranks would meet at their mean.
        finding.scale_loss(min((own_s[last] - own_s[peers].mean()) / lead, 1))
        finding.evidence += f" Its inputs are {sizes[0] / max(sizes[1], 1):.1f} times as large."
        finding.fix = "give each rank the same amount of work: share batches out by their size."
    if finding.cause == "straggler" or lost > LEAST["every_step"][1].total_s:
        yield finding


def _is_vague(finding: Finding) -> bool:
    return finding.cause in OF_THE_MACHINE


def _is_same(finding: Finding, other: Finding, waits: Waits) -> bool:
    if "every_step" in (finding.pattern, other.pattern):
        return finding.pattern == other.pattern and same_line(finding, other)
    alike = same_line(finding, other) or _is_vague(finding)
    if "drift" in (finding.pattern, other.pattern):
        return alike
    first, second = waits.lineup.columns(finding.steps + other.steps)
    return alike and bool(abs(first - second) < MIN_STEPS)


def _name_rank(finding: Finding, finders: list[int], waits: Waits) -> None:
    own = waits.own
    if finding.cause == "communication":
        finding.rank = None
        return
    if finding.lost_s is None:
        say_who(finding, np.array(finders), waits)
        return
    if finding.pattern == "every_step":
        size, affected = waits.own_levels, slice(None)
        bar = size[finders].max() - SHARED * finding.lost_s / own.shape[1]
    else:
        (first,) = waits.lineup.columns(finding.steps)
        part = max((own.shape[1] - first) // 4, 1)
        before, after = own[:, first : first + part], own[:, -part:]
        if finding.pattern == "shift":
            before, after = own[:, :first][:, -SHIFT_WINDOW:], own[:, first:][:, :SHIFT_WINDOW]
        if finding.faster:
            before, after = after, before
        size = levels(after) - levels(before)
        affected = slice(first) if finding.faster else slice(first, None)
        bar = min(SHARED * size[finders].max(), size[finders].max())
    alike = np.flatnonzero(size >= bar)
    if len(own) <= RANKS_ALONE + 1:  # each rank was analysed alone
        alike = np.intersect1d(alike, finders) if finding.steps else np.array(finders)
    say_who(finding, alike, waits)
    share = _share_latest(alike, affected, waits)
    if finding.pattern == "every_step" and 0 < len(alike) < len(own) and finding.lost_s:
        # A fix helps only until the next rank is the latest.
        lead_s = max(size[alike].max() - np.delete(size, alike).max(), 0)
        share = min(share, lead_s * own.shape[1] / finding.lost_s)
    finding.scale_loss(share)
    if share < 1 - HIDDEN_SHARE:
        finding.evidence += " Another rank is slower still and hides it, until that is fixed."


def _share_latest(members: Ints, columns: slice, waits: Waits) -> float:
    """A rank's time is the job's only in the steps in which it is the latest."""
    own = np.nan_to_num(waits.own[:, columns])
    theirs = own[members].max(axis=0, initial=0)
    is_hidden = waits.lineup.surveyed("late_s")[columns] > SHARED * theirs
    latest = ((theirs >= own.max(axis=0)) & ~is_hidden)[theirs > 0]
    return float(latest.mean()) if len(latest) else 1.0


def _add_difference(
    finding: Finding, waits: Waits, late: int, usual: int, lead: float, live: bool
) -> None:
    """Where the late rank spends the time that the usual one does not."""
    lineup = waits.lineup
    pair = [lineup.timelines[member] for member in (late, usual)]

    def more_of(columns: list[Floats | None]) -> float:
        mine, theirs = (0 if c is None else np.median(np.nan_to_num(c)) for c in columns)
        return float(mine - theirs)

    if more_of([each.counters.get("runqueue_s") for each in pair]) > SHARED * lead:
        finding.cause = "cpu_contention"
        finding.evidence += " Most of that it spends waiting for a core."
        finding.fix = "give each rank cores of its own, or run fewer threads and workers."
        return
    is_hosts = waits.on_device is None  # A device's host is as late as its next sync makes it.
    phases = {name: more_of([each.phases.get(name) for each in pair]) for name in pair[0].phases}
    phase = max(phases, key=phases.__getitem__, default="other")
    if (phase == "data" or (is_hosts and phase != "other")) and phases[phase] > SHARED * lead:
        finding.evidence += f" Most of it is in the {phase} phase."
    if waits.on_device is not None:
        busy = lineup.counter("device_s") - waits.on_device
        if np.diff(levels(busy[[usual, late]]))[0] > SHARED * lead:
            finding.evidence += " That is its device's time."
            finding.fix = "check that device's clock and cooling, and look for other jobs on it."
    calm = waits.excess[late] < lead  # Its stalls have findings of their own.
    mine, theirs = (
        _by_line(lineup.timelines[n], lineup.rows[n, calm], live) for n in (late, usual)
    )
    extra = {key: line.seconds for key, line in mine.items()}
    for key in extra.keys() & theirs.keys():
        extra[key] -= theirs[key].seconds
    key = max(extra, key=extra.__getitem__, default=None)
    if key is not None and extra[key] > SHARED * lead:
        finding.site, finding.library_site = mine[key].site, mine[key].library_site
        finding.evidence += f" This line takes {duration(min(extra[key], lead))} more there."
        finding.fix = "make this line cheaper on that rank, or spread its work over all ranks."


def _by_line(timeline: Timeline, rows: Ints, live: bool) -> dict[Hashable, Line]:
    """The user's lines, without the time in which they wait for other ranks."""

    def fold(stack: Stack) -> Stack:
        return () if is_waiting(stack) else by_line(stack)

    run = Run(timeline, live)
    by_line = line_folder(run)
    lines: dict[Hashable, Line] = {}
    for line in Lines(book(run, fold)).of(rows[rows >= 0]):
        if (key := line_key(line.site)) is not None and line.cause not in WAITING:
            largest = lines.get(key, line._replace(seconds=0.0))
            lines[key] = largest._replace(seconds=largest.seconds + line.seconds)
    return lines
