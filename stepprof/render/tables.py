"""Lays out tables as text and as Markdown, for reports, comparisons and benchmarks."""

import re
from collections.abc import Container, Sequence

from rich.cells import cell_len

from stepprof.analysis.sections.table import Table
from stepprof.render.phrases import plain

Rows = Sequence[Sequence[str]]  # The heading comes first. A row may lack its last cells.
_ENTITIES = str.maketrans({"<": "&lt;", ">": "&gt;", "&": "&amp;"})


def row_texts(table: Table) -> list[list[str]]:
    """The rows below the heading. The name of a row's child is indented."""
    return [
        ["  " * depth + row.cells[0].text, *(cell.text for cell in row.cells[1:])]
        for depth, row in table.walk()
    ]


def numeric_columns(table: Table) -> list[int]:
    return [at for at, column in enumerate(table.columns) if column.is_numeric]


def column_widths(rows: Rows) -> list[int]:
    return [max(cell_len(row[n]) for row in rows if n < len(row)) for n in range(len(rows[0]))]


def align(cells: Sequence[str], widths: Sequence[int], right: Container[int], gap: int) -> str:
    """One row as text. The columns in `right` are aligned on their right edge."""
    padded = []
    for column, (cell, width) in enumerate(zip(cells, widths, strict=False)):
        padding = " " * (width - cell_len(cell))
        padded.append(padding + cell if column in right else cell + padding)
    return (" " * gap).join(padded).rstrip()


def escape(text: str) -> str:
    """Markdown shows the result as the same text."""
    text = re.sub(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", plain(text))
    return text.translate(_ENTITIES)


def markdown_table(rows: Rows, right: Container[int] = (), code: Container[int] = ()) -> str:
    """The columns in `code` are shown as code."""

    def write(column: int, cell: str) -> str:
        return "`" + plain(cell).replace("|", r"\|") + "`" if column in code else escape(cell)

    heading, *body = rows
    lines = [
        [escape(cell) for cell in heading],
        ["---:" if column in right else "---" for column in range(len(heading))],
        *([*map(write, range(len(row)), row), *[""] * (len(heading) - len(row))] for row in body),
    ]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
