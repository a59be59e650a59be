"""The ledger has a row for each step and a column for each account. A row sums to its step."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from stepprof.recording.frames import Frame, Stack, user_frame
from stepprof.recording.model import PHASES, Bools, Floats, Ints

DATA, OTHER = PHASES.index("data"), PHASES.index("other")
# An account's cause is one that a finding can have, or one of these.
UNSAMPLED = "unsampled"  # No sample fell in this part of a phase.
TRACING = "stepprof"
QUEUED_WORK = "queued_work"  # The work of a device, or of OneFlow's threads.
OTHER_STAGES = "other_stages"  # A wait to send to another stage of a pipeline, or to receive.
IDLE = "idle"
# Samples may have missed a line by chance, but not for more than this multiple of what they saw.
MAX_MISSED_RATIO = 3.0


def sum_by(keys: Any, amounts: Any, count: Any = 0) -> Floats:
    """The sum for each key below `count`. NumPy would give integers if there are no amounts."""
    return np.bincount(keys, amounts, count).astype(float, copy=False)


class Account(NamedTuple):
    cause: str
    stack: Stack = ()  # Usually just the user's line, and the library function that it called.
    phase: int = OTHER  # It indexes PHASES.
    is_timed: bool = False  # If not, samples gave it a share of its phase.
    detail: str = ""  # For a timed call: its direction, or "empty_cache".

    @property
    def line(self) -> Frame | None:
        return user_frame(self.stack)

    @property
    def in_model(self) -> bool:
        return self.phase not in (DATA, OTHER)

    @property
    def is_plain(self) -> bool:
        """Whether only its line is known, and nothing yet says why that took this time."""
        return self.cause in ("user_code", UNSAMPLED)


@dataclass
class Ledger:
    accounts: list[Account]
    seconds: csr_array
    waited: csr_array  # The part in which the host stood still while queued work ran.
    overlapped: csr_array  # The part of `waited` that the run would take without the call too.
    sampled: csr_array  # What the samples stood for, before they were scaled to their phase.
    tick_s: float = 0.0  # The most time that lies between two samples. It is 0 for a trace.
    is_of_device: bool = False

    @cached_property
    def pools(self) -> Ints:
        """A pool's total is exact. It is a timed account, or all the sampled ones of a phase."""
        pools = [len(PHASES) + n if a.is_timed else a.phase for n, a in enumerate(self.accounts)]
        return np.array(pools, np.int64)

    @cached_property
    def is_unsampled(self) -> Bools:
        """The account of each phase that holds what no sample was seen for."""
        return np.array([not (each.is_timed or each.stack) for each in self.accounts], bool)

    def by_pool(self, amounts: Floats) -> Floats:
        return sum_by(self.pools, amounts, len(PHASES) + len(self.accounts))

    def pool_column(self, pool: int) -> Floats:
        """A pool's seconds in each step."""
        return np.asarray(self._pool_columns[:, [pool]].toarray()).ravel()

    def mean(self, rows: Ints) -> Floats:
        """Each account's seconds a step, among steps that are alike.

        A short phase is sampled in few steps. Its other steps are shared out as those few are.
        """
        booked = self.mean_of(self.seconds, rows)
        missed = np.maximum(self.mean_of(self.sampled, rows) - booked, 0) * ~self.is_unsampled
        all_missed = self.by_pool(missed)
        shared = np.minimum(self.by_pool(booked * self.is_unsampled), MAX_MISSED_RATIO * all_missed)
        gained = missed * (shared / np.maximum(all_missed, 1e-30))[self.pools]
        return np.asarray(np.maximum(booked + gained - shared[self.pools] * self.is_unsampled, 0))

    def mean_of(self, table: csr_array, rows: Ints) -> Floats:
        return np.asarray(table[rows].sum(axis=0) / max(len(rows), 1), float).ravel()

    def figures(self, rows: Ints, groups: Ints) -> tuple[Floats, Floats]:
        """Each group's seconds a step, and their standard error. `groups` numbers the accounts."""
        mean, count = self.mean(rows), groups.max(initial=0) + 1
        is_sampled = np.array([not each.is_timed for each in self.accounts], bool)
        errors = self.relative_errors(rows, groups) * sum_by(groups, mean * is_sampled, count)
        return sum_by(groups, mean, count), errors

    def relative_errors(self, rows: Ints, groups: Ints) -> Floats:
        """The sampling error of each group of accounts in these steps, as a share of its time.

        `groups` gives each account a number. A group that has no samples is taken to be exact.
        """
        samples = self.sampled[rows]
        seen = sum_by(samples.indices, samples.data, len(self.accounts))
        # A run of samples on one line is uncertain only at its ends, by about one tick.
        squares = np.minimum(samples.data, self.tick_s) ** 2
        variance = sum_by(groups[samples.indices], squares, groups.max(initial=0) + 1)
        total = np.maximum(sum_by(groups, seen), 1e-30)
        # The phase itself was timed, so a line that nearly fills it is known all the better.
        of_phase = seen / np.maximum(self.by_pool(seen), 1e-30)[self.pools]
        filled = sum_by(groups, seen * of_phase) / total
        for group in np.flatnonzero(sum_by(groups, seen > 0) > 1):
            members = (groups == group) & (seen > 0)
            filled[group] = total[group] / self.by_pool(seen)[np.unique(self.pools[members])].sum()
        per_sample = variance / total / total
        return np.asarray(np.sqrt(per_sample * np.minimum(1 - filled + per_sample, 1).clip(0)))

    @cached_property
    def _pool_columns(self) -> Any:
        shape = self.seconds.shape[0], len(PHASES) + len(self.accounts)
        table = self.seconds
        return csr_array((table.data, self.pools[table.indices], table.indptr), shape).tocsc()
