"""What a change is, and how one is chosen."""

from collections.abc import Callable
from typing import NamedTuple

from stepprof.analysis.changes.facts import Facts

NO_KNOWN_FIX = "none known: what usually helps here is in use already, or would not help."


class Change(NamedTuple):
    """A fix. It must not apply where it is made already, would raise, or cannot help."""

    name: str  # It is a finding's `change` in the JSON.
    applies: Callable[[Facts], bool]
    wording: Callable[[Facts], str]  # It follows "Fix: ", in the user's own terms.


class Advice(NamedTuple):
    text: str
    change: str | None = None  # It is None where the text says only where to look next.


def advise(facts: Facts, *candidates: Change, otherwise: str = NO_KNOWN_FIX) -> Advice:
    """The first of the candidates that applies."""
    for change in candidates:
        if change.applies(facts):
            return Advice(change.wording(facts), change.name)
    return Advice(otherwise)


def for_cause(name: str, causes: str | tuple[str, ...], wording: str) -> Change:
    """A change whose whole condition is the finding: if it were made, there would be none."""
    causes = (causes,) if isinstance(causes, str) else causes
    return Change(name, lambda facts: facts.cause in causes, lambda _: wording)
