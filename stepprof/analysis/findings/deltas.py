"""A diff's cells, sorted into deltas: one for each thing that a finding could be about."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from stepprof.analysis.changes import Advice, Change, Facts, advise
from stepprof.analysis.findings.diff import Diff
from stepprof.analysis.findings.line_ops import TracedLines
from stepprof.analysis.ledger import Account
from stepprof.analysis.units import duration, place
from stepprof.recording.frames import Frame, Stack
from stepprof.recording.model import PHASES, Bools, CallSite, Event, Floats, Ints

PRESENT_SHARE = 0.1  # These two are shares of a step's extra time.
STALL_SHARE = 0.3
INSIDE_SHARE = 0.7
MAX_NAMED_LINES = 3


class Explanation(NamedTuple):
    evidence: str
    fix: Advice | str  # A plain text is no change: it says where to look next.
    stack: Stack | None = None  # If it is None, the largest account's stack is taken.
    sites: tuple[Frame, ...] | None = None  # The lines to fix, if they are not its accounts'.


Explainer = Callable[["Evidence"], Explanation]


@dataclass(eq=False)
class Delta:
    cause: str
    columns: Ints  # They index the diff's accounts.
    cells: Floats  # Its seconds, with a row for each unit in those columns.
    explain: Explainer | None  # It is None for a wait whose reason the device's ledger tells.
    is_work: bool = False  # A fix removes queued work too, so it saves more than idle time.
    is_bound: bool = False  # Its seconds are all that its lines take, and a fix saves no more.
    fix_only_reduces_cost: bool = False  # The work must still be done, in some cheaper way.
    is_programs_fault: bool = False  # It is set where a cause is usually the machine's fault.
    period: float | None = None  # It is set where the cause has a beat by nature, however loose.
    model_share: float = 0.0  # A fix removes this much of the model's work.
    exchange_s: float = 0.0  # A fix removes this much of the device's time in collectives.
    device_s: float = 0.0  # A fix removes this much work, which the device's clock has timed.
    partners: tuple[CallSite, ...] = ()  # All these syncs must go for `lost` to be saved.
    lost_range: tuple[float, float] | None = None
    lost: Floats = field(default_factory=lambda: np.zeros(0))  # What a fix saves in each unit.
    waited: Floats = field(default_factory=lambda: np.zeros(0))

    @property
    def seconds(self) -> Floats:
        return np.asarray(self.cells.sum(axis=1))

    def part_of(self, table: Floats) -> Floats:
        """Its seconds in each unit that are also in another of the diff's tables."""
        return np.asarray(np.minimum(table[:, self.columns], self.cells).sum(axis=1))


class UnclaimedTime:
    """The seconds of a diff that no cause has claimed yet. Each can be claimed only once."""

    def __init__(self, diff: Diff) -> None:
        self.diff, self.cells = diff, diff.grown.copy()
        self.deltas: list[Delta] = []

    @cached_property
    def traced_lines(self) -> TracedLines:
        return TracedLines(self.diff)

    def left(self, which: Any = True) -> Floats:
        """Each unit's sum over these cells. `which` holds flags or shares, and is broadcast."""
        return np.asarray((self.cells * which).sum(axis=1))

    def claim(self, which: Any, cause: str, explain: Explainer | None, **options: Any) -> None:
        """Make a delta of these cells. `which` is as for `left`, and `options` are its fields."""
        taken = self.cells * which
        if len(columns := np.flatnonzero(taken.any(axis=0))):
            self.cells -= taken
            self.deltas.append(Delta(cause, columns, taken[:, columns], explain, **options))

    def claim_model_work(
        self, share: float, cause: str, explain: Explainer, spares_optimizer: bool = False
    ) -> None:
        """Claim this share of what the model computes."""
        diff = self.diff
        is_spared = [spares_optimizer and PHASES[a.phase] == "optimizer" for a in diff.accounts]
        which = diff.is_plain & diff.in_model & ~np.array(is_spared, bool)
        self.claim(share * which, cause, explain, is_bound=True, is_work=True, model_share=share)

    @property
    def claimed_s(self) -> float:
        return float(sum(each.cells.sum() for each in self.deltas))

    def up_to(self, seconds: Floats, which: Any) -> Floats:
        """The shares of these cells that make up so many seconds in each unit."""
        return np.asarray(np.minimum(seconds / (self.left(which) + 1e-30), 1)[:, None] * which)

    def stalling_together(self, columns: Bools) -> list[Bools]:
        """Groups of accounts that grow in the same steps, and so are one stall. Largest first."""
        totals, groups = self.cells.sum(axis=0) * columns, list[Bools]()
        for column in np.argsort(-totals, kind="stable")[: np.count_nonzero(totals)]:
            fitting = (each for each in groups if self._goes_with(column, self.left(each)))
            if (group := next(fitting, None)) is None:
                groups.append(group := np.zeros(len(columns), bool))
            group[column] = True
        return groups

    def _goes_with(self, column: int, group: Floats) -> bool:
        seconds, excess = self.cells[:, column], self.diff.excess
        if self.diff.is_pooled:
            return True
        theirs = group > PRESENT_SHARE * excess
        if seconds[theirs].sum() < INSIDE_SHARE * seconds.sum():
            return False
        # A line that adds a stall to only a few of the group's steps has a rhythm of its own.
        adds = (seconds > STALL_SHARE * excess) & (group > INSIDE_SHARE * group[theirs].mean())
        return bool(adds.sum() < 2 or (seconds[theirs] > 0).mean() > 0.6)


@dataclass
class Evidence:
    """A delta in the units that one finding is about. Its figures are means over them."""

    diff: Diff
    delta: Delta
    units: Ints

    def __post_init__(self) -> None:
        self.run, self.rows = self.diff.run, self.diff.rows_of(self.units)
        self.by_account: Floats = self.delta.cells[self.units].mean(axis=0)
        self.seconds = float(self.by_account.sum())

    @cached_property
    def accounts(self) -> list[tuple[Account, float]]:
        """With their seconds, largest first."""
        order = np.argsort(-self.by_account, kind="stable")[: np.count_nonzero(self.by_account)]
        return [(self.diff.accounts[self.delta.columns[n]], self.by_account[n]) for n in order]

    @cached_property
    def lines(self) -> dict[Frame, float]:
        """With their seconds, largest first."""
        lines: dict[Frame, float] = {}
        for account, seconds in self.accounts:
            if account.line is not None:
                lines[account.line] = lines.get(account.line, 0) + seconds
        return dict(sorted(lines.items(), key=lambda item: -item[1]))

    @property
    def stack(self) -> Stack:
        """That of the largest account, on the largest line if there is one."""
        line = next(iter(self.lines), None)
        return next((a.stack for a, _ in self.accounts if a.stack and a.line == line), ())

    @property
    def explanation(self) -> Explanation:
        assert self.delta.explain is not None
        found = self.delta.explain(self)
        return found._replace(stack=self.stack) if found.stack is None else found

    def facts(self, stack: Stack | None = None, call: CallSite | None = None) -> Facts:
        rows = None if self.diff.is_steady else self.rows
        return Facts(self.run, self.delta.cause, self.stack if stack is None else stack, rows, call)

    def advise(self, *candidates: Change) -> Advice:
        """The first of these changes that applies to this finding."""
        return advise(self.facts(), *candidates)

    @property
    def took(self) -> str:
        return f"{duration(self.seconds)} a step" if self.diff.is_steady else duration(self.seconds)

    def name_lines(self, least_share: float = PRESENT_SHARE) -> list[str]:
        """`train.py:8 (1.0 s)`, for the lines that hold a fair part of the time."""
        largest = list(self.lines.items())[:MAX_NAMED_LINES]
        least = least_share * self.seconds
        return [f"{place(line)} ({duration(s)})" for line, s in largest if s > least]

    def mean(self, by_unit: Floats) -> float:
        return float(by_unit[self.units].mean())

    def now(self, column: Floats | str) -> float:
        return self.mean(self.diff.now(column))

    def usual(self, column: Floats | str) -> float:
        return self.mean(self.diff.usual(column))

    def extra(self, column: Floats | str) -> float:
        return self.mean(self.diff.extra(column))

    def against(self, column: Floats | str, write: Callable[[float], str]) -> str:
        """`1.0 s (normally 2.1 ms)`, or `1.0 s a step` where nothing is normal."""
        amount, usual = write(self.now(column)), self.usual(column)
        if self.diff.is_steady:
            return f"{amount} a step"
        return f"{amount} (normally {write(usual) if usual else 'none'})"

    def events(self, kind: str) -> list[Event]:
        rows = set(self.rows.tolist())
        return [each for each in self.run.timeline.events if each.kind == kind and each.row in rows]
