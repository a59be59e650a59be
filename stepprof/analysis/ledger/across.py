"""The difference between the ledgers of other runs: after against before, or rank against rank.

Their accounts are numbered apart, so they are matched by line.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import NamedTuple

from stepprof.analysis.ledger.accounts import Ledger
from stepprof.analysis.ledger.lines import Line, Lines
from stepprof.recording.frames import Frame
from stepprof.recording.model import Ints


class BookedSteps(NamedTuple):
    ledger: Ledger
    rows: Ints


class LineDiff(NamedTuple):
    """A line's mean time a step on each side. A side that lacks it has 0 seconds."""

    before: Line
    after: Line

    @property
    def grown_s(self) -> float:
        return self.after.seconds - self.before.seconds


def diff_lines(
    before: Sequence[BookedSteps],
    after: Sequence[BookedSteps],
    identify: Callable[[Frame | None], Hashable],
    without: Collection[str] = (),
) -> list[LineDiff]:
    """The user's lines, from the one that grew most. Time with a cause in `without` is left out."""

    def average(runs: Sequence[BookedSteps]) -> dict[Hashable, Line]:
        seen = defaultdict(list)
        for ledger, rows in runs:
            lines = Lines(ledger, lambda line: (identify(line.site), line.cause in without))
            for line in lines.of(rows):
                if line.site is not None and line.cause not in without:
                    seen[identify(line.site)].append(line)
        return {key: _mean(lines, len(runs)) for key, lines in seen.items()}

    old, new = average(before), average(after)
    diffs = []
    for key, line in (old | new).items():
        absent = line._replace(seconds=0.0, error_s=0.0)
        diffs.append(LineDiff(old.get(key, absent), new.get(key, absent)))
    return sorted(diffs, key=lambda each: -each.grown_s)


def _mean(lines: list[Line], runs: int) -> Line:
    seconds, error_s = sum(each.seconds for each in lines), math.hypot(*(e.error_s for e in lines))
    return lines[0]._replace(seconds=seconds / runs, error_s=error_s / runs)
