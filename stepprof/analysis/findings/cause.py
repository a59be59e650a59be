"""What a cause is, and in which order causes may claim the seconds of a diff."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import IntEnum
from types import MappingProxyType
from typing import NamedTuple

from stepprof.analysis.findings.deltas import UnclaimedTime
from stepprof.analysis.findings.diff import Diff

NO_OTHERS: Mapping[str, str] = MappingProxyType({})


class Tier(IntEnum):
    """How direct a cause's evidence is. A more direct one claims first."""

    TIMED = 1  # A clock measured these seconds.
    LABELLED = 2  # Their stacks are in a library that names the cause, such as torch.save.
    TRACED = 3  # A traced step shows what the op on their line does.
    COUNTED = 4  # A counter, or a line of a log, says why plain lines took longer.
    SAMPLED = 5  # Only the samples show on which lines they were spent.


def in_any_steps(diff: Diff) -> bool:
    return True


def in_normal_steps(diff: Diff) -> bool:
    """The diff is what every step pays."""
    return diff.is_steady


def in_slower_steps(diff: Diff) -> bool:
    """The diff is what some steps took beyond others: spikes, a trend or a warm-up."""
    return not diff.is_steady


class Cause(NamedTuple):
    """A cause, with one way to tell it.

    `before` and `after` map the `key` of another entry to the reason for that order. They are
    needed wherever two entries of one tier can claim the same seconds. They also override the
    tiers, by moving the earlier entry up.
    """

    name: str  # It is a finding's `cause` in the JSON.
    title: str  # It is what a report prints.
    tier: Tier = Tier.SAMPLED
    claim: Callable[[UnclaimedTime], None] | None = None  # None if other code names this cause.
    when: Callable[[Diff], bool] = in_any_steps
    before: Mapping[str, str] = NO_OTHERS
    after: Mapping[str, str] = NO_OTHERS
    sign: str = ""  # It tells apart the entries of a cause that has several.

    @property
    def key(self) -> str:
        return f"{self.name}.{self.sign}" if self.sign else self.name

    def shown_by(
        self,
        sign: str,
        tier: Tier,
        claim: Callable[[UnclaimedTime], None],
        when: Callable[[Diff], bool] = in_any_steps,
        before: Mapping[str, str] = NO_OTHERS,
        after: Mapping[str, str] = NO_OTHERS,
    ) -> "Cause":
        """An entry for another way to tell this cause, with a precedence of its own."""
        return Cause(self.name, self.title, tier, claim, when, before, after, sign)


def by_precedence(causes: Iterable[Cause]) -> list[Cause]:
    """Order the entries for claiming. The order in which they are given has no effect."""
    return apply_stated_order(sorted(causes, key=lambda cause: (cause.tier, cause.key)))


def apply_stated_order(causes: Sequence[Cause]) -> list[Cause]:
    """Move each entry up, just far enough to stand ahead of those that it must precede."""
    _check_keys(causes)
    placed: dict[str, Cause] = {}

    def place(cause: Cause, waiting: tuple[str, ...]) -> None:
        if cause.key in waiting:
            circle = " after ".join([*waiting[waiting.index(cause.key) :], cause.key])
            raise ValueError(f"the order of causes is circular: {circle}")
        for other in causes:
            is_earlier = cause.key in other.before or other.key in cause.after
            if is_earlier and other.key not in placed:
                place(other, (*waiting, cause.key))
        placed.setdefault(cause.key, cause)

    for cause in causes:
        place(cause, ())
    return list(placed.values())


def _check_keys(causes: Sequence[Cause]) -> None:
    keys = [cause.key for cause in causes]
    for cause in causes:
        if keys.count(cause.key) > 1:
            raise ValueError(f"the cause {cause.key} is registered twice")
        for other in (*cause.before, *cause.after):
            if other not in keys:
                raise ValueError(
                    f"the cause {cause.key} refers to {other}, which is not registered"
                )
