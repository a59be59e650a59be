"""Some steps' time by line, as every output lists it."""

from collections.abc import Callable, Hashable, Sequence
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from stepprof.analysis.ledger import Account, Ledger
from stepprof.analysis.run.labels import library_frame
from stepprof.recording.frames import Frame
from stepprof.recording.model import PHASES, Ints


class Line(NamedTuple):
    site: Frame | None
    library_site: Frame | None
    cause: str  # A cause that a finding can have, one of the model's phases, or "unsampled".
    seconds: float  # It is the mean of a step.
    error_s: float  # It is 0 where the time was measured with a clock.


class Lines:
    """Adds up a ledger's accounts by line. Those that `key` makes alike are one line."""

    def __init__(
        self,
        ledger: Ledger,
        key: Callable[[Line], Hashable] = lambda line: line,
        causes: Sequence[str | None] = (),
    ) -> None:
        """`causes` may give some accounts another name than their own."""
        numbers: dict[Hashable, int] = {}
        blanks = [_name(*each) for each in zip_longest(ledger.accounts, causes)]
        groups = [numbers.setdefault(key(blank), len(numbers)) for blank in blanks]
        self._ledger, self._groups = ledger, np.array(groups, np.int64)
        # A line that several accounts make up is named after the largest of them.
        by_size = np.argsort(-ledger.seconds.sum(axis=0), kind="stable")
        largest = by_size[np.unique(self._groups[by_size], return_index=True)[1]]
        self._blanks = [blanks[number] for number in largest]

    def of(self, rows: Ints) -> list[Line]:
        """The lines of these steps, largest first. They sum to the steps' mean."""
        seconds, errors = self._ledger.figures(rows, self._groups)
        return [
            self._blanks[n]._replace(seconds=float(seconds[n]), error_s=float(errors[n]))
            for n in np.argsort(-seconds, kind="stable")[: np.count_nonzero(seconds)]
        ]


def _name(account: Account, given: str | None) -> Line:
    cause = PHASES[account.phase] if account.is_plain and account.in_model else account.cause
    return Line(account.line, library_frame(account.stack), given or cause, 0.0, 0.0)
