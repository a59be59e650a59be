"""Chooses how much of each part of a report a screen of a given height shows."""

from collections.abc import Mapping, Sequence
from enum import IntEnum, auto

from rich.text import Text


class Priority(IntEnum):
    """The screen's lines are handed out in this order, and within each from the top down."""

    VERDICT = auto()  # The headline, and the commands at the end.
    TITLES = auto()  # Of the findings.
    FIRST_FIX = auto()
    FIRST_SENTENCES = auto()  # Of the opening.
    FIRST_EVIDENCE = auto()
    SPARKLINE = auto()
    CAVEATS = auto()
    FIRST_TABLE = auto()
    NEXT_FINDINGS = auto()
    LATER_SENTENCES = auto()
    LATER_TABLES = auto()
    LAST_FINDINGS = auto()
    MORE_ROWS = auto()
    NOTES = auto()


# A part's forms. One of a later priority says more, and replaces an earlier one if there is room.
Part = Mapping[Priority, list[Text]]
# A blank line stands between two paragraphs.
Paragraph = Sequence[Part]


def fit(paragraphs: Sequence[Paragraph], height: float) -> list[Text]:
    """Nothing is shown unless it fits, so no number of parts can make the result too tall."""
    shown: list[list[list[Text]]] = [[[] for _ in paragraph] for paragraph in paragraphs]
    wishes = sorted(
        (priority, number, at)
        for number, paragraph in enumerate(paragraphs)
        for at, part in enumerate(paragraph)
        for priority in part
    )
    for priority, number, at in wishes:
        before, shown[number][at] = shown[number][at], paragraphs[number][at][priority]
        if len(_join(shown)) > height:
            shown[number][at] = before
    return _join(shown)


def _join(shown: list[list[list[Text]]]) -> list[Text]:
    lines: list[Text] = []
    for parts in filter(any, shown):
        lines += [Text(), *(line for part in parts for line in part)]
    return lines[1:]
