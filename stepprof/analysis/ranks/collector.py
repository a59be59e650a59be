"""Ranks that collect garbage on different steps, so that each collection stalls them all."""

import numpy as np

from stepprof.analysis.changes import Facts
from stepprof.analysis.changes.parallel import COLLECT_TOGETHER
from stepprof.analysis.findings.finding import Finding
from stepprof.analysis.ranks.blame import Blame
from stepprof.analysis.ranks.stalls import JobStall
from stepprof.analysis.ranks.waits import Waits
from stepprof.analysis.ranks.words import name_ranks, upper_first
from stepprof.analysis.run import Run
from stepprof.analysis.units import counted, duration

MIN_COLLECTION_S, MIN_STEP_SHARE = 0.005, 0.1
MIN_LOSS_S, MIN_RUN_SHARE = 0.1, 0.01
MIN_STALLS = 3
STAGGERED_RATIO = 1.3  # of the job's loss to that of the rank that collects most


def join_staggered_collections(stalls: list[JobStall], waits: Waits) -> list[JobStall]:
    """Make one stall of all ranks' collections, since no single rank's may stand out."""
    lineup, step_s = waits.lineup, float(waits.own_levels.max())
    seconds = np.nan_to_num(np.minimum(lineup.counter("gc_s"), waits.excess))
    seconds[:, 0] = 0  # ranks start at different times, so the first step shows no loss
    seconds[seconds < max(MIN_COLLECTION_S, MIN_STEP_SHARE * step_s)] = 0
    longest = np.maximum(seconds.max(axis=0), lineup.surveyed("gc_s"))
    by_rank = seconds.sum(axis=1)
    surveyed = lineup.unread.gc_by_rank if lineup.unread is not None else {}
    most_s = max(float(by_rank.max()), *surveyed.values(), 0)
    columns, lost = np.flatnonzero(longest), float(longest.sum())
    floor = max(MIN_LOSS_S, MIN_RUN_SHARE * step_s * len(longest), STAGGERED_RATIO * most_s)
    if lost < floor or len(columns) < MIN_STALLS:
        return stalls
    collectors = np.flatnonzero(by_rank)
    who = upper_first(name_ranks([*lineup.ranks[collectors].tolist(), *surveyed]))
    parts = [stall.finding for stall in stalls if stall.finding.cause == "gc"]
    period, lines = _shared_period(parts), {part.site and part.site[1:3] for part in parts}
    finding = Finding(
        pattern="sporadic" if period is None else "periodic",
        period=period,
        site=parts[0].site if len(lines) == 1 else None,
        cause="gc",
        steps=lineup.numbers[columns].tolist(),
        lost_s=lost,
        waited_s=0.0,
        evidence=f"{who} collect garbage on "
        f"different steps, and all wait for each collection: {counted(len(columns), 'stall')} of "
        f"{duration(lost / len(columns))}. On the same steps they would cost "
        f"{duration(most_s)} in all.",
        fix=COLLECT_TOGETHER.wording(Facts(Run(lineup.timelines[0], live=False), "gc")),
        change=COLLECT_TOGETHER.name,
    )
    owners = seconds[:, columns].argmax(axis=0)
    slack, finders = np.zeros(len(columns)), set(collectors.tolist())
    joined = JobStall(Blame(finding, lost), columns, owners, longest[columns], slack, finders)
    return [joined, *(stall for stall in stalls if stall.finding.cause != "gc")]


def _shared_period(parts: list[Finding]) -> float | None:
    periods = [part.period for part in parts if part.period is not None]
    if periods and len(periods) == len(parts) and max(periods) < 1.05 * min(periods):
        return float(np.median(periods))
    return None
