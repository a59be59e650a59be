"""What delimited tables and JSON records share: turning named cells into a Sheet."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np

from stepprof.errors import StepprofError
from stepprof.importers.steptimes.cells import decimal_mark, parse_column
from stepprof.importers.steptimes.formats import recognise
from stepprof.importers.steptimes.names import is_other_loop, meaning, other_work, timer_unit
from stepprof.importers.steptimes.sheet import Column, Mark, Options, Sheet, listed
from stepprof.recording.model import Ints


def is_wanted(name: str, options: Options) -> bool:
    return options.chooses(name) or meaning(name).role is not None


def unnamed(width: int) -> list[str]:
    return [f"column {place + 1}" for place in range(width)]


def make_sheet(
    cells: Sequence[tuple[str, Sequence[str]]],
    lines: Ints,
    names: list[str],
    options: Options,
    mark: str | None = None,
) -> Sheet:
    """`mark` is the decimal mark to assume where no cell proves one."""
    mark = decimal_mark(cell for _, column in cells for cell in column[:200]) or mark
    sheet = Sheet("table", lines, [], names, recognise("\n".join(names)))
    training = np.ones(len(lines), bool)
    for name, texts in cells:
        role = meaning(name).role
        # Runs that follow one another can be read. Of runs that take turns, one would be lost.
        runs = [run for run, _ in groupby(filter(None, texts))] if role == "run" else []
        if len(runs) > 2 * len(set(runs)) + 1:
            raise StepprofError(
                f'mixes the rows of several runs: "{name}" is {listed(sorted(set(runs)))}. Give '
                "each its own file; `stepprof compare` takes two."
            )
        if role == "label":
            kinds = {text: other_work(text) for text in set(texts)}
            kinds = dict.fromkeys(kinds, ()) if all(kinds.values()) else kinds
            for line, text in zip(lines.tolist(), texts, strict=True):
                sheet.marks += [Mark(line, kind, f"{name}: {text}") for kind in kinds[text]]
            # "split: val" is a row of another loop; "event: eval" is a remark on a training step.
            if any("train" in text.lower() for text in kinds):
                training &= ~np.isin(texts, list(filter(is_other_loop, kinds)))
            continue
        column = parse_column(name, texts, lines, mark)
        if role in ("evaluation", "checkpoint") and not options.chooses(name):
            flagged = np.array([text.lower() in ("true", "yes") for text in texts], bool)
            sheet.marks += [
                timed_mark(int(lines[row]), role, f"{name}: {texts[row]}", column, row)
                for row in np.flatnonzero(flagged | (np.abs(column.values) > 0)).tolist()
            ]
        sheet.columns.append(column)
    return sheet.keep(training)


def timed_mark(line: int, kind: str, text: str, column: Column, row: int) -> Mark:
    """It has the value in that row if the column is a timer."""
    unit, value = timer_unit(column.name, column.in_seconds), float(column.values[row])
    if unit is None or not value > 0:
        return Mark(line, kind, text, column.name)
    return Mark(line, kind, text, column.name, value, 1.0 if column.in_seconds else unit)
