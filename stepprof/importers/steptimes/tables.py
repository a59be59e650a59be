"""What delimited tables and JSON records share: turning named cells into a Sheet."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from stepprof.errors import StepprofError
from stepprof.importers.steptimes.cells import decimal_mark, parse_column
from stepprof.importers.steptimes.names import is_other_loop, meaning, other_work, same_name
from stepprof.importers.steptimes.sheet import Column, Mark, Options, Sheet, listed, shorten
from stepprof.recording.model import Ints

OCCASIONAL = 0.5  # a column that is filled in more of the rows than this marks nothing


def is_wanted(name: str, options: Options) -> bool:
    chosen = options.column is not None and same_name(name, options.column)
    return chosen or meaning(name).role is not None


def unnamed(width: int) -> list[str]:
    return [f"column {place + 1}" for place in range(width)]


def make_sheet(
    cells: Sequence[tuple[str, Sequence[str]]],
    lines: Ints,
    names: list[str],
    mark: str | None = None,
) -> Sheet:
    """`mark` is the decimal mark to assume where no cell proves one."""
    mark = decimal_mark(cell for _, column in cells for cell in column[:200]) or mark
    sheet = Sheet("table", lines, [], names)
    training = np.ones(len(lines), bool)
    for name, texts in cells:
        role = meaning(name).role
        if role == "run":
            _check_apart(name, texts)
        if role == "label":
            sheet.marks += _label_marks(name, texts, lines)
            other = {text for text in set(texts) if is_other_loop(text)}
            # "split: val" is a row of another loop; "event: eval" is a remark on a training step.
            if other and any("train" in text.lower() for text in set(texts)):
                training &= np.array([text not in other for text in texts])
            continue
        column = parse_column(name, texts, lines, mark)
        if role in ("evaluation", "checkpoint"):
            sheet.marks += _column_marks(column, role, texts, lines)
        sheet.columns.append(column)
    return sheet if training.all() else sheet.take(training)


def _check_apart(name: str, runs: Sequence[str]) -> None:
    """Runs that follow one another can be read. Of runs that take turns, one would be lost."""
    distinct = list(dict.fromkeys(filter(None, runs)))
    if sum(a != b for a, b in pairwise(filter(None, runs))) > 2 * len(distinct):
        raise StepprofError(
            f'mixes the rows of several runs: "{name}" is {listed(distinct)}. Give each its own '
            "file; `stepprof compare` takes two."
        )


def _label_marks(name: str, texts: Sequence[str], lines: Ints) -> list[Mark]:
    kinds = {text: other_work(text) for text in set(texts)}
    if all(kinds.values()):
        return []
    return [
        Mark(line, kind, shorten(f"{name}: {text}"))
        for line, text in zip(lines.tolist(), texts, strict=True)
        for kind in kinds[text]
    ]


def _column_marks(column: Column, kind: str, texts: Sequence[str], lines: Ints) -> list[Mark]:
    flagged = np.array([text.lower() in ("true", "yes") for text in texts], bool)
    rows = np.flatnonzero(flagged | (np.abs(column.values) > 0)).tolist()
    if len(rows) > OCCASIONAL * len(lines):
        return []
    return [Mark(int(lines[row]), kind, shorten(f"{column.name}: {texts[row]}")) for row in rows]
