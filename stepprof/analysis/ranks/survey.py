"""Reduces each rank of a large job to a few columns, and chooses the ranks to read in full."""

from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from stepprof.analysis.ranks.collector import MIN_COLLECTION_S, MIN_STEP_SHARE
from stepprof.analysis.ranks.waits import device_waits
from stepprof.analysis.run.queueing import waited_in_calls
from stepprof.recording.frames import line_key, user_frame
from stepprof.recording.model import Floats, Timeline, UnreadRanks


class Reduced(NamedTuple):
    rank: int
    state: Hashable  # It is equal for ranks that ended in the same way.
    numbers: Floats
    own_s: Floats  # Each step without its waits for other ranks.
    waited_s: Floats
    gc_s: Floats


def reduce_rank(timeline: Timeline) -> Reduced:
    counters, nothing = timeline.counters, np.zeros(len(timeline))
    whole = timeline.duration_s - timeline.own_s
    waited = hidden = counters.get("collective_s", nothing)
    if "device_collective_s" in counters:
        span = counters["device_span_s"] - timeline.own_s
        whole, waited = np.where(np.isfinite(span), span, whole), device_waits(timeline)
        hidden = waited
    elif not waited.any():  # Nothing timed its waits, so all that may hold one is left out.
        hidden = timeline.phases.get("backward", nothing) + waited_in_calls(timeline)
    stuck_at = timeline.open_step and line_key(user_frame(timeline.open_step.stack))
    state = timeline.finished, stuck_at, timeline.finished and len(timeline)
    columns = np.array([whole - hidden, waited, counters.get("gc_s", nothing)], np.float32)
    return Reduced(timeline.rank, state, timeline.numbers.astype(np.int32), *columns)


class Survey:
    """It keeps one value for each step and a few for each rank, so it stays small."""

    def __init__(self) -> None:
        self._numbers = np.zeros(0, np.int64)
        # By step: the longest own time, its rank, the shortest wait and the longest collection.
        self._columns = np.zeros((4, 0))
        self._levels: dict[int, float] = {}
        self._collected: dict[int, float] = defaultdict(float)
        self._states: dict[Hashable, list[int]] = defaultdict(list)

    def add(self, rank: Reduced) -> None:
        if not np.array_equal(rank.numbers, self._numbers):
            self._widen(np.union1d(self._numbers, rank.numbers))
        at, level = np.searchsorted(self._numbers, rank.numbers), float(np.median(rank.own_s))
        latest, owners, least_wait, collections = self._columns
        is_later = rank.own_s > latest[at]
        latest[at[is_later]], owners[at[is_later]] = rank.own_s[is_later], rank.rank
        least_wait[at] = np.fmin(least_wait[at], rank.waited_s)
        gc_s = np.minimum(rank.gc_s, rank.own_s - level)
        gc_s *= gc_s >= max(MIN_COLLECTION_S, MIN_STEP_SHARE * level)
        collections[at] = np.maximum(collections[at], gc_s)
        self._collected[rank.rank] += float(gc_s.sum())
        self._levels[rank.rank] = max(level, self._levels.get(rank.rank, 0))
        self._states[rank.state].append(rank.rank)

    def choose(self, count: int) -> set[int]:
        """The ranks that ended unlike the rest, those that were latest, and as many usual ones."""
        by_level = sorted(self._levels, key=self._levels.__getitem__)
        rarest_first = sorted(self._states.values(), key=len)
        odd = [min(ranks) for ranks in rarest_first[: count // 8]]
        latest, owners = self._columns[:2]
        lateness = np.maximum(latest - self._levels[by_level[len(by_level) // 2]], 0)
        # It is squared, so that a few stalls outweigh much noise.
        blame = np.bincount(owners.astype(np.int64), np.square(lateness))
        late = np.argsort(-blame, kind="stable")[
            : min(count // 3, np.count_nonzero(blame))
        ].tolist()
        chosen = {min(self._levels), by_level[-1], *odd, *late}
        usual = [rank for rank in by_level if rank not in chosen]
        spread = np.linspace(0, len(usual) - 1, max(count - len(chosen), 0) + 2)[1:-1]
        return chosen | {usual[index] for index in spread.astype(int).tolist() if usual}

    def unread(self, chosen: set[int]) -> UnreadRanks:
        latest, owners, least_wait, collections = self._columns
        late_s = latest - max(self._levels.values())
        return UnreadRanks(
            sorted(self._levels.keys() - chosen),
            self._numbers,
            np.maximum(late_s, 0) * ~np.isin(owners, list(chosen)),
            owners.astype(np.int64),
            least_wait,
            collections,
            {rank: seconds for rank, seconds in self._collected.items() if seconds},
        )

    def _widen(self, numbers: Floats) -> None:
        if len(numbers) > len(self._numbers):
            columns = np.tile([[0.0], [0.0], [np.nan], [0.0]], len(numbers))
            columns[:, np.searchsorted(numbers, self._numbers)] = self._columns
            self._numbers, self._columns = numbers.astype(np.int64), columns
