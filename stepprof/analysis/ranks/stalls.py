"""Slow steps across ranks: one finding for each stall, its rank, and each second counted once."""

from dataclasses import dataclass

import numpy as np

from stepprof.analysis.findings.finding import Finding
from stepprof.analysis.findings.significance import OF_THE_MACHINE
from stepprof.analysis.ranks.blame import Blame
from stepprof.analysis.ranks.waits import Waits
from stepprof.analysis.ranks.words import name_ranks, upper_first
from stepprof.analysis.run import Run
from stepprof.analysis.units import duration
from stepprof.recording.frames import line_key, user_frame
from stepprof.recording.model import Floats, Ints

SHARED = 0.5  # Another rank has the same stall if it has this share of its length and steps.
DOMINANT_SHARE = 0.8
HIDDEN_SHARE = 0.8
MIN_PART = 0.1


@dataclass(eq=False)
class JobStall:
    blame: Blame
    columns: Ints
    owners: Ints  # The member that stalled, in each of the columns.
    lost: Floats  # The seconds lost in each of the columns.
    slack: Floats  # How long that member would have waited there anyway, for a slower one.
    finders: set[int]  # The members in whose own steps it was found.
    may_be_a_wait: bool = False  # If so, another rank's stall at the same time explains it.

    @classmethod
    def of(
        cls, finding: Finding, run: Run, owners: Ints, waits: Waits, slack: Floats
    ) -> "JobStall":
        columns = waits.lineup.columns(finding.steps)
        weights = waits.excess[owners[columns], columns].astype(float) + 1e-9
        lost = (finding.lost_s or 0) * weights / weights.sum()
        finders, blame = set(owners[columns].tolist()), Blame(finding, finding.lost_s)
        may_be_a_wait = _may_be_a_wait(finding, run)
        return cls(blame, columns, owners[columns], lost, slack[columns], finders, may_be_a_wait)

    @property
    def finding(self) -> Finding:
        return self.blame.found

    def overlap(self, other: "JobStall") -> float:
        """The share of these steps that the other has too."""
        return float(np.isin(self.columns, other.columns).mean())


def merge_stalls(stalls: list[JobStall], waits: Waits) -> list[JobStall]:
    """Rhythms come first, so that one rank's strays join another's rhythm."""
    merged: list[JobStall] = []
    for stall in sorted(stalls, key=lambda s: (s.finding.pattern != "periodic", -s.lost.sum())):
        same = next((other for other in merged if _is_same(stall, other)), None)
        if same is None:
            merged.append(stall)
        else:
            _absorb(same, stall)
    for stall in merged:
        stall.blame.steps = waits.lineup.numbers[stall.columns].tolist()
        _name_rank(stall, [other for other in merged if other is not stall], waits)
    return merged


def count_loss_once(stalls: list[JobStall], waits: Waits, level_s: Floats) -> list[Blame]:
    """Ranks that stall at the same time cost the job only the longest of their stalls.

    A stall after one step's last collective runs beside one early in the next step, so neighbouring
    slow steps share a budget: the time that they and the step after them took beyond `level_s`.
    """
    slow = np.zeros(len(waits.lineup.numbers) + 1, bool)
    for stall in stalls:
        slow[stall.columns] = slow[stall.columns + 1] = True
    slow = slow[:-1]
    starts = np.flatnonzero(slow & ~np.append(False, slow[:-1]))
    if not len(starts):
        return []
    over = np.nan_to_num(waits.span - level_s.astype(np.float32)) * slow
    budget = np.add.reduceat(over, starts, axis=1).max(axis=0).astype(float)
    spent = np.zeros(len(starts))
    kept = []
    for stall in sorted(stalls, key=lambda s: (s.may_be_a_wait, -s.lost.sum())):
        clusters = np.searchsorted(starts, stall.columns, "right") - 1
        wanted = np.bincount(clusters, np.maximum(stall.lost - stall.slack, 0), len(starts))
        granted = np.where(spent > 0, np.clip(budget - spent, 0, wanted), wanted)
        spent += granted
        if granted.sum() < (1 - HIDDEN_SHARE) * wanted.sum():
            if stall.may_be_a_wait:
                continue
            stall.blame.remarks.append(
                "A longer stall on another rank hides it, until that is fixed."
            )
        elif wanted.sum() < SHARED * stall.lost.sum():
            stall.blame.remarks.append("A slower rank hides most of it, until that is fixed.")
        if stall.blame.lost_s is not None:
            stall.blame.lost_s = float(granted.sum())
        kept.append(stall.blame)
    return kept


def same_line(one: Finding, other: Finding) -> bool:
    return (one.cause, line_key(one.site)) == (other.cause, line_key(other.site))


def _is_same(stall: JobStall, other: JobStall) -> bool:
    mine, theirs = stall.finding, other.finding
    if mine.cause != theirs.cause or (mine.pattern == "warmup") != (theirs.pattern == "warmup"):
        return False
    if mine.pattern == theirs.pattern == "sporadic" and same_line(mine, theirs):
        return True
    # Within one rank, two findings of one cause were told apart for a reason.
    if stall.finders == other.finders:
        return False
    if stall.overlap(other) <= SHARED:
        return False
    if mine.cause == "user_code" and mine.site is not None:
        # Of a stall that spans several lines, each rank may put another first.
        return same_line(mine, theirs) or line_key(mine.site) in map(line_key, theirs.lines)
    return same_line(mine, theirs) or other.overlap(stall) > SHARED


def _may_be_a_wait(finding: Finding, run: Run) -> bool:
    """Whether this stall could be a wait in a collective that nothing recognises.

    Such a collective, in compiled code or in a call into C, stands in a library or on a line that
    normal steps run too.
    """
    if finding.cause != "user_code" or finding.library_site is not None:
        return finding.cause in (*OF_THE_MACHINE, "user_code")
    on_line = np.array([user_frame(each) == finding.site for each in run.timeline.stacks], bool)
    return bool((on_line[run.samples["stack"]] & run.normal[run.samples["row"]]).any())


def _absorb(stall: JobStall, other: JobStall) -> None:
    columns = np.concatenate([stall.columns, other.columns])
    owners = np.concatenate([stall.owners, other.owners])
    lost = np.concatenate([stall.lost, other.lost])
    by_loss = np.argsort(-lost, kind="stable")
    stall.columns, longest = np.unique(columns[by_loss], return_index=True)
    stall.owners, stall.lost = owners[by_loss][longest], lost[by_loss][longest]
    stall.slack = np.concatenate([stall.slack, other.slack])[by_loss][longest]
    stall.finders |= other.finders


def _name_rank(stall: JobStall, others: list[JobStall], waits: Waits) -> None:
    blame, ranks = stall.blame, waits.lineup.ranks
    excess = waits.excess[:, stall.columns]
    length = excess[stall.owners, np.arange(len(stall.columns))]
    # A step may hold several stalls. On a device the loss can be far less than the stall.
    length = (
        np.minimum(length, stall.lost) if stall.lost.sum() > MIN_PART * length.sum() else length
    )
    alike = (excess >= SHARED * length).mean(axis=1) > SHARED
    for other in others:  # a rank that is late in these steps for a reason of its own
        if other.finding.cause not in OF_THE_MACHINE and stall.overlap(other) > SHARED:
            alike[list(other.finders - stall.finders)] = False
    shares = np.bincount(stall.owners, length + 1e-9, len(ranks))
    if alike.sum() > 1:
        blame.put_on(np.flatnonzero(alike), waits.lineup)
    elif shares.max() < DOMINANT_SHARE * shares.sum():
        who = upper_first(name_ranks(ranks[stall.owners].tolist()))
        blame.remarks.append(f"{who} stall on different steps, and each holds up the others.")
    else:
        blame.rank = int(ranks[shares.argmax()])
        blame.remarks += _how_others_waited(
            stall, int(shares.argmax()), float(length.mean()), waits
        )


def _how_others_waited(stall: JobStall, member: int, length_s: float, waits: Waits) -> list[str]:
    waited = waits.on_host if waits.on_device is None else waits.on_device
    after = np.minimum(stall.columns + 1, waited.shape[1] - 1)
    longest = np.nan_to_num(np.fmax(waited[:, stall.columns], waited[:, after])).mean(axis=1)
    held_up = np.flatnonzero(longest > SHARED * length_s)
    held_up = held_up[held_up != member]
    if not len(held_up) or not stall.lost.any():
        return []
    who = upper_first(name_ranks(waits.lineup.ranks[held_up].tolist()))
    who = "The other ranks" if len(held_up) == len(longest) - 1 > 1 else who
    return [f"{who} waited {duration(min(float(np.median(longest[held_up])), length_s))} for it."]
