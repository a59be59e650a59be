"""The difference between two sets of steps in a ledger. Every finding starts as one."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stepprof.analysis.detection import Rhythm
from stepprof.analysis.ledger import Account, Ledger
from stepprof.analysis.run import Run
from stepprof.recording.model import PHASES, Bools, Floats, Ints

NEIGHBOURS = np.arange(-4, 4)
MAX_SPIKE_ACCOUNTS = 48
RARE_SHARE = 0.02  # An account with less than this of a normal step is none of its usual work.
WELL_SAMPLED_S = 1.0
LIKE_HEIGHT_RATIO = 3.0


@dataclass
class Contrast:
    """Some rows against some reference rows.

    The rows form *units*. If they are pooled they form one, which is their mean, and it stands
    against the reference's mean, or against nothing if that is empty. Otherwise each row is a unit
    and stands against the reference rows around it.
    """

    run: Run
    rows: Ints
    reference: Ints
    is_pooled: bool

    @property
    def is_steady(self) -> bool:
        return not len(self.reference)

    def rows_of(self, units: Ints) -> Ints:
        return self.rows if self.is_pooled else self.rows[units]

    def now(self, column: Floats | str) -> Floats:
        """A column's value in each unit. A name stands for that counter."""
        column = self.run.counter(column) if isinstance(column, str) else column
        return np.array([column[self.rows].mean()]) if self.is_pooled else column[self.rows]

    def usual(self, column: Floats | str) -> Floats:
        column = self.run.counter(column) if isinstance(column, str) else column
        if self.is_pooled:
            return np.array([0.0 if self.is_steady else column[self.reference].mean()])
        if not column.any():
            return np.zeros(len(self.rows))
        ordered, middle = np.sort(column[self._neighbours], axis=1), len(NEIGHBOURS) // 2
        return np.asarray(ordered[:, middle - 1] + ordered[:, middle]) / 2

    def extra(self, column: Floats | str) -> Floats:
        return np.maximum(self.now(column) - self.usual(column), 0)

    @cached_property
    def _neighbours(self) -> Ints:
        nearest = np.searchsorted(self.reference, self.rows)[:, None] + NEIGHBOURS
        return np.asarray(self.reference.take(nearest, mode="clip"))


@dataclass
class Diff(Contrast):
    """Extra seconds, with a row for each unit (a slow step) and a column for each account."""

    ledger: Ledger
    excess: Floats  # How much longer each unit took.
    numbers: Ints  # The index of each column's account in the ledger.
    before: Floats  # What the account usually takes.
    grown: Floats  # What it took beyond that. A row sums to no more than the unit's excess.

    @cached_property
    def accounts(self) -> list[Account]:
        return [self.ledger.accounts[number] for number in self.numbers]

    def columns(self, *causes: str) -> Bools:
        return np.array([each.cause in causes for each in self.accounts], bool)

    @cached_property
    def is_plain(self) -> Bools:
        return np.array([each.is_plain for each in self.accounts], bool)

    @cached_property
    def has_line(self) -> Bools:
        return np.array([each.line is not None for each in self.accounts], bool)

    @cached_property
    def in_model(self) -> Bools:
        return np.array([each.in_model for each in self.accounts], bool)

    @cached_property
    def is_rare(self) -> Bools:
        """The accounts that the reference steps hardly use."""
        before = self.before.mean(axis=0)
        sampled = self.ledger.mean_of(self.ledger.sampled, self.reference) * len(self.reference)
        is_unseen = (before == 0) & (self.ledger.by_pool(sampled)[self.pools] > WELL_SAMPLED_S)
        is_small = before <= RARE_SHARE * self.usual(self.run.duration).mean()
        # Every step runs the model, so it takes many samples to show that it skips a line.
        is_sure = ~(self.in_model & self.is_plain) | is_unseen
        return np.asarray(is_small & is_sure & (self.has_line | ~self.is_plain))

    @cached_property
    def pools(self) -> Ints:
        return self.ledger.pools[self.numbers]

    @cached_property
    def waited(self) -> Floats:
        """The part of `grown` in which the host waited for queued work."""
        return self._part("waited", self.grown)

    @cached_property
    def overlapped(self) -> Floats:
        """The part of `waited` that no fix would save."""
        return self._part("overlapped", self.waited)

    def _part(self, name: str, whole: Floats) -> Floats:
        table, part = getattr(self.ledger, name), np.zeros_like(whole)
        for column in np.flatnonzero(np.isin(self.numbers, table.indices) & whole.any(axis=0)):
            part[:, column] = self.extra(table[:, [self.numbers[column]]].toarray().ravel())
        return np.minimum(part, whole)


def diff_means(run: Run, ledger: Ledger, rows: Ints, reference: Ints) -> Diff:
    now, before = ledger.mean(rows), ledger.mean(reference)
    numbers = np.flatnonzero(now > before)
    pools = np.maximum(ledger.by_pool(now - before), 0)
    excess = np.array([max(float((now - before).sum()), 0)])
    grown = (now - before)[None, numbers]
    _fit(grown, ledger.pools[numbers], dict(enumerate(pools[:, None])), excess)
    return Diff(run, rows, reference, True, ledger, excess, numbers, before[None, numbers], grown)


def diff_each(run: Run, ledger: Ledger, rows: Ints, excess: Floats) -> Diff:
    """Each of the rows against the normal steps around it."""
    contrast = Contrast(run, rows, np.flatnonzero(run.normal), is_pooled=False)
    table, mean = ledger.seconds[rows], ledger.mean(contrast.reference)
    above = np.bincount(table.indices, np.maximum(table.data - mean[table.indices], 0), len(mean))
    numbers = np.argsort(-above, kind="stable")[:MAX_SPIKE_ACCOUNTS]
    numbers = numbers[above[numbers] > 0]
    pools = ledger.pools[numbers]
    # Samples are too sparse to give a line's usual time nearby, but its pool's time is exact.
    shares = mean[numbers] / np.maximum(ledger.by_pool(mean)[pools], 1e-30)
    before, pool_growth = np.zeros((len(rows), len(numbers))), {}
    for pool in np.unique(pools).tolist():
        column = ledger.pool_column(pool)
        usual = contrast.usual(column)
        before[:, pools == pool] = usual[:, None] * shares[pools == pool]
        pool_growth[pool] = np.maximum(column[rows] - usual, 0)
    grown = np.maximum(table[:, numbers].toarray() - before, 0)
    # A step that was found slow without its waits for a core has an excess that leaves them out.
    is_queueing = np.array([ledger.accounts[n].cause == "cpu_contention" for n in numbers], bool)
    grown[np.ix_(run.drowned[rows] & (not ledger.is_of_device), is_queueing)] = 0
    _fit(grown, pools, pool_growth, excess)
    return Diff(run, rows, contrast.reference, False, ledger, excess, numbers, before, grown)


def share_out_unsampled(diff: Diff, rhythms: Sequence[Rhythm]) -> None:
    """The sampler misses some short stalls. Those on a beat go where the others on it went."""
    for rhythm in rhythms:
        on_beat = np.isin(diff.rows, rhythm.rows)
        for gap in np.flatnonzero(diff.ledger.is_unsampled[diff.numbers]):
            lines = np.flatnonzero((diff.pools == diff.pools[gap]) & (diff.pools < len(PHASES)))
            lines = lines[lines != gap]
            heights = diff.grown[:, lines].sum(axis=1) * on_beat
            seen = heights > np.maximum(diff.grown[:, gap], diff.excess / LIKE_HEIGHT_RATIO)
            if seen.sum() < 2:
                continue
            ratio = diff.grown[:, gap] / np.median(heights[seen])
            (alike,) = np.nonzero(on_beat & (ratio < LIKE_HEIGHT_RATIO))
            shares = diff.grown[seen][:, lines].sum(axis=0) / heights[seen].sum()
            diff.grown[alike[:, None], lines] += diff.grown[alike, gap, None] * shares
            diff.grown[alike, gap] = 0


def _fit(grown: Floats, pools: Ints, pool_growth: dict[int, Floats], excess: Floats) -> None:
    """Some accounts shrink while others grow, by chance or not. Only the net growth counts."""
    for pool in np.unique(pools).tolist():
        total = grown[:, pools == pool].sum(axis=1)
        grown[:, pools == pool] *= np.minimum(pool_growth[pool] / (total + 1e-30), 1)[:, None]
    grown *= np.clip(excess / (grown.sum(axis=1) + 1e-30), 0, 1)[:, None]
