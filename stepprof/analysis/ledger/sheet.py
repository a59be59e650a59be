"""The arithmetic of booking, which keeps each row's sum whatever is entered."""

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from stepprof.analysis.ledger.accounts import DATA, OTHER, UNSAMPLED, Account, Ledger, sum_by
from stepprof.recording.frames import Stack, user_frame
from stepprof.recording.model import PHASES, Bools, Floats, Ints

ANY_PHASE = -1
MAX_STRETCH_TICKS = 2  # A phase is longer than its samples say by no more than this.


class Timed(NamedTuple):
    """Stretches that were timed. `which` indexes `accounts`, whose stacks are still whole."""

    accounts: Sequence[Account]
    which: Ints
    rows: Ints
    seconds: Floats
    waited: Floats | float = 0.0
    overlapped: Floats | float = 0.0
    names_line: bool = True  # If not, the stacks only say which samples fell in these stretches.


class Samples(NamedTuple):
    stacks: Sequence[Stack]
    stack: Ints
    rows: Ints
    phases: Ints
    seconds: Floats


class Sheet:
    """Enter what was timed, then call `share_out`, then move what is known to belong elsewhere."""

    def __init__(
        self, room: Floats, samples: Samples, tick_s: float, fold: Callable[[Stack], Stack]
    ) -> None:
        self.room = room  # The seconds not yet booked, with a row for each phase.
        self._samples, self._tick_s, self._fold = samples, tick_s, fold
        self._weights = samples.seconds.copy()
        self._numbers: dict[Account, int] = {}
        self._fixed: list[tuple[Ints, Ints, Floats]] = []
        self._waits: list[tuple[Ints, Ints, Floats, Floats]] = []
        # The cells that `share_out` fills, and that `move` may take from.
        self._rows = self._accounts = np.zeros(0, np.int64)
        self._seconds = np.zeros(0)

    def enter(self, timed: Timed) -> None:
        """Book timed stretches, and discount the samples that fell inside them."""
        if not timed.seconds.any():
            return
        rows, steps = timed.rows, self.room.shape[1]
        phases = self._find_phases(timed.accounts)
        wanted = sum_by(rows, timed.seconds, steps)
        fits = _ratio(self.room.sum(axis=0), wanted)[rows]
        seconds = timed.seconds * fits
        beyond = sum_by(rows, seconds, steps)
        for phase in np.unique(phases[phases != ANY_PHASE]):
            own = sum_by(rows, seconds * (phases[timed.which] == phase), steps)
            taken = np.minimum(own, self.room[phase])
            self.room[phase] -= taken
            beyond -= taken
        self.room *= 1 - _ratio(np.maximum(beyond, 0), self.room.sum(axis=0))
        self._discount(timed, seconds)
        accounts = [
            each._replace(
                stack=each.stack * timed.names_line,
                phase=OTHER if phase == ANY_PHASE else phase,
                is_timed=True,
            )
            for each, phase in zip(timed.accounts, phases.tolist(), strict=True)
        ]
        numbers = self._number(accounts)[timed.which]
        self._fixed.append((rows, numbers, seconds))
        if np.any(timed.waited):
            self._waits.append((rows, numbers, timed.waited * fits, timed.overlapped * fits))

    def enter_from_room(self, account: Account, taken: Floats) -> None:
        """Book `taken`, which has the shape of `room` and does not exceed it."""
        self.room -= taken
        self._add_column(account, taken.sum(axis=0))

    def share_out(self, label: Callable[[int, int], str]) -> None:
        """Scale each phase's samples to what is left of it. `label` takes a stack and a phase."""
        samples, steps = self._samples, self.room.shape[1]
        keys, which = np.unique(samples.stack * len(PHASES) + samples.phases, return_inverse=True)
        pairs = [divmod(key, len(PHASES)) for key in keys.tolist()]
        accounts = [Account(label(n, phase), samples.stacks[n], phase) for n, phase in pairs]
        numbers = self._number(accounts)[which]
        cells = samples.phases * steps + samples.rows
        seen = sum_by(cells, self._weights, self.room.size)
        covered = np.minimum(
            self.room.ravel(), seen + MAX_STRETCH_TICKS * self._tick_s * (seen > 0)
        )
        scaled = self._weights * (covered / np.maximum(seen, 1e-30))[cells]
        rest = self.room.ravel() - covered
        (gaps,) = np.nonzero(rest > 0)
        causes = ["data_wait" if phase == DATA else UNSAMPLED for phase in range(len(PHASES))]
        unsampled = self._number([Account(c, (), phase) for phase, c in enumerate(causes)])
        self._rows = np.concatenate([samples.rows, gaps % steps])
        self._accounts = np.concatenate([numbers, unsampled[gaps // steps]])
        self._seconds = np.concatenate([scaled, rest[gaps]])

    def total(self, wanted: Callable[[Account], bool]) -> Floats:
        """The seconds that each step has in these accounts so far."""
        chosen, steps = self._choose(wanted), self.room.shape[1]
        parts = [*self._fixed, (self._rows, self._accounts, self._seconds)]
        sums = [sum_by(rows, s * chosen[numbers], steps) for rows, numbers, s in parts]
        return np.asarray(np.sum(sums, axis=0))

    def move(self, seconds: Floats, source: Callable[[Account], bool], to: Account) -> Floats:
        """Take up to so much in each step from sampled accounts, evenly. Returns what it took."""
        if not seconds.any():
            return seconds
        chosen = self._choose(source)[self._accounts]
        held = sum_by(self._rows, self._seconds * chosen, len(seconds))
        shares = _ratio(seconds, held)
        kept = 1 - shares[self._rows] * chosen
        self._seconds *= kept
        self._weights *= kept[: len(self._weights)]
        self._add_column(to, held * shares)
        return np.asarray(held * shares)

    def ledger(self) -> Ledger:
        shape, count = (self.room.shape[1], len(self._numbers)), len(self._weights)

        def table(parts: list[tuple[Ints, Ints, Floats]]) -> csr_array:
            if not parts:
                return csr_array(shape)
            rows, numbers, seconds = map(np.concatenate, zip(*parts, strict=True))
            kept = seconds > 0
            return csr_array((seconds[kept], (rows[kept], numbers[kept])), shape)

        return Ledger(
            list(self._numbers),
            seconds=table([*self._fixed, (self._rows, self._accounts, self._seconds)]),
            waited=table([each[:3] for each in self._waits]),
            overlapped=table([(rows, numbers, part) for rows, numbers, _, part in self._waits]),
            sampled=table([(self._rows[:count], self._accounts[:count], self._weights)]),
            tick_s=self._tick_s,
        )

    def _add_column(self, account: Account, seconds: Floats) -> None:
        if len(rows := np.flatnonzero(seconds)):
            numbers = self._number([account._replace(is_timed=True)])
            self._fixed.append((rows, np.repeat(numbers, len(rows)), seconds[rows]))

    def _number(self, accounts: Sequence[Account]) -> Ints:
        folded = (each._replace(stack=self._fold(each.stack)) for each in accounts)
        return np.array([self._numbers.setdefault(a, len(self._numbers)) for a in folded], np.int64)

    def _choose(self, wanted: Callable[[Account], bool]) -> Bools:
        return np.array([wanted(each) for each in self._numbers], bool)

    def _find_phases(self, accounts: Sequence[Account]) -> Ints:
        """A timed call does not know its phase, but the samples on its line do."""
        samples = self._samples
        phases = np.array([each.phase for each in accounts], np.int64)
        is_open = (phases == OTHER) & np.array([bool(each.stack) for each in accounts], bool)
        for key in reversed(_KEYS) if is_open.any() else ():
            of_stacks, of_accounts, count = _number_keys(key, samples.stacks, accounts)
            cells = of_stacks[samples.stack] * len(PHASES) + samples.phases
            seen = sum_by(cells, samples.seconds, count * len(PHASES))
            seen = seen.reshape(count, len(PHASES))[of_accounts]
            phases = np.where(is_open & seen.any(axis=1), seen.argmax(axis=1), phases)
        return phases

    def _discount(self, timed: Timed, seconds: Floats) -> None:
        samples, steps = self._samples, self.room.shape[1]
        left = seconds * np.array([bool(each.stack) for each in timed.accounts], bool)[timed.which]
        for key in _KEYS if left.any() and len(self._weights) else ():
            of_stacks, of_accounts, count = _number_keys(key, samples.stacks, timed.accounts)
            sampled, entered = of_stacks[samples.stack], of_accounts[timed.which]
            noise = sum_by(sampled, np.minimum(self._weights, self._tick_s) ** 2, count) ** 0.5
            is_timed = sum_by(entered, left, count) > noise
            # A short call is sampled in few of its steps, and those samples stand for all of them.
            cells, in_step = np.unique(entered * steps + timed.rows, return_inverse=True)
            own = sampled * steps + samples.rows
            at = np.minimum(np.searchsorted(cells, own), len(cells) - 1)
            left = self._subtract(np.where(cells[at] == own, at, len(cells)), in_step, left)
            left = self._subtract(sampled, entered, left)
            is_all = is_timed & (sum_by(sampled, self._weights, count) < noise)
            self._weights *= ~is_all[sampled]

    def _subtract(self, of_samples: Ints, of_entries: Ints, seconds: Floats) -> Floats:
        """Take each group's entries out of its samples. Returns what they could not cover."""
        count = max(of_samples.max(), of_entries.max()) + 1
        held = sum_by(of_samples, self._weights, count)
        owed = sum_by(of_entries, seconds, count)
        self._weights *= 1 - _ratio(owed, held)[of_samples]
        return np.asarray(seconds * (1 - _ratio(held, owed)[of_entries]))


# Samples are matched to a timed call by its innermost frame, and failing that by the user's line.
_KEYS: tuple[Callable[[Stack], Hashable], ...] = (
    lambda stack: (user_frame(stack), stack[-1:]),
    user_frame,
)


def _number_keys(
    key: Callable[[Stack], Hashable], stacks: Sequence[Stack], accounts: Sequence[Account]
) -> tuple[Ints, Ints, int]:
    numbers: dict[Hashable, int] = {}
    everything = [*stacks, *(each.stack for each in accounts)]
    keys = np.array([numbers.setdefault(key(each), len(numbers)) for each in everything], np.int64)
    return keys[: len(stacks)], keys[len(stacks) :], len(numbers)


def _ratio(part: Floats, whole: Floats) -> Floats:
    """The part's share of the whole, capped at 1."""
    return np.asarray(np.minimum(part, whole) / np.maximum(whole, 1e-30))
