"""One save is one finding, however many lines it runs and whichever of them the samples met."""

from dataclasses import replace

import numpy as np

from stepprof.analysis.findings.deltas import Delta, Evidence, UnclaimedTime
from stepprof.analysis.findings.spike_group import SpikeGroup
from stepprof.recording.frames import is_nearby
from stepprof.recording.model import Bools

MOSTLY = 0.7


def group_saves(unclaimed: UnclaimedTime) -> list[Bools]:
    """Each save's accounts. A short save gets few samples, so its lines seem to take turns."""
    groups: list[Bools] = []
    for group in unclaimed.stalling_together(unclaimed.diff.columns("checkpoint")):
        if (same := next((g for g in groups if _take_turns(unclaimed, g, group)), None)) is None:
            groups.append(group)
        else:
            same |= group
    return groups


def _take_turns(unclaimed: UnclaimedTime, one: Bools, other: Bools) -> bool:
    """Whether neighbouring lines fill different beats of one rhythm."""
    diff = unclaimed.diff
    lines = [[diff.accounts[n].line for n in np.flatnonzero(each)] for each in (one, other)]
    if diff.is_pooled or not any(a and b and is_nearby(a, b) for a in lines[0] for b in lines[1]):
        return False
    mine, theirs = (diff.rows[unclaimed.left(each) > 0] for each in (one, other))
    return np.isin(theirs, mine).mean() < MOSTLY and any(
        min(np.isin(rows, rhythm.rows).mean() for rows in (mine, theirs)) > MOSTLY
        for rhythm in diff.run.detection.rhythms
    )


def join_saves(stalls: list[SpikeGroup]) -> list[SpikeGroup]:
    """Those with a rhythm come first, so that a save at the end of a run joins the regular ones."""
    saves = [each for each in stalls if _is_save(each)]
    joined: list[SpikeGroup] = []
    for save in sorted(saves, key=lambda each: (each.rhythm is None, -each.total_s)):
        same = next((n for n, other in enumerate(joined) if _is_part_of(save, other)), None)
        if same is None:
            joined.append(save)
        else:
            joined[same] = _join(joined[same], save)
    return [*joined, *(each for each in stalls if each not in saves)]


def _is_save(stall: SpikeGroup) -> bool:
    """A log's timer measures each save whole, and names no lines to tell saves apart by."""
    evidence = stall.evidence
    is_of_single_steps = evidence.run.live and not evidence.diff.is_pooled
    return evidence.delta.cause == "checkpoint" and is_of_single_steps


def _is_part_of(part: SpikeGroup, save: SpikeGroup) -> bool:
    mine, theirs = part.evidence, save.evidence
    if part.rhythm is not None:
        assert save.rhythm is not None
        is_as_often = abs(part.rhythm.period - save.rhythm.period) < 0.5
        return is_as_often and save.share_on_beat(mine.rows) > MOSTLY
    line = next(iter(mine.lines), None)
    if line is None or line in theirs.lines:
        return line is not None or save.share_on_beat(mine.rows) > MOSTLY
    is_beside = any(is_nearby(line, other) for other in theirs.lines)
    return is_beside and save.share_on_beat(mine.rows) > MOSTLY


def _join(save: SpikeGroup, part: SpikeGroup) -> SpikeGroup:
    diff = save.evidence.diff
    cells, lost = np.zeros_like(diff.grown), np.zeros(len(diff.rows))
    for stall in (save, part):
        delta, units = stall.evidence.delta, stall.evidence.units
        shares = np.zeros(len(diff.rows))
        shares[units] = stall.weights
        cells[:, delta.columns] += delta.cells * shares[:, None]
        lost += delta.lost * shares
    columns = np.flatnonzero(cells.any(axis=0))
    whole = Delta("checkpoint", columns, cells[:, columns], save.evidence.delta.explain)
    whole.lost, whole.waited = lost, np.zeros_like(lost)
    units = np.union1d(save.evidence.units, part.evidence.units)
    return replace(save, evidence=Evidence(diff, whole, units), weights=1.0)
