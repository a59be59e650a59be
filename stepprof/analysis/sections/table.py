"""A table that every output can draw. It says what its cells mean, and not how they look."""

from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple

from stepprof.analysis.units import place
from stepprof.recording.frames import Frame


class Form(Enum):
    BREAKDOWN = auto()  # The rows are the parts of a whole, and their order is fixed.
    TREE = auto()  # A breakdown whose rows a page can open and close.
    LIST = auto()  # The rows are independent, so a page lets the reader sort them.


class Side(Enum):
    """Whose time a table shows. The first screen leaves out the side that is not the bound."""

    HOST = auto()
    DEVICE = auto()


def side_of_bound(bound_by: str | None) -> Side:
    return Side.DEVICE if bound_by in ("device", "communication") else Side.HOST


class Role(Enum):
    TEXT = auto()
    NUMBER = auto()
    SHARE = auto()  # A number between 0 and 1, which a page also draws as a bar.
    SITE = auto()  # A line of the program. It is a list's last column, as it may not fit beside.
    ORIGIN = auto()  # The line that a row's subject came from. It is shown under the site.
    ASIDE = auto()  # A detail that a terminal has no room for. A page puts it under the name.


class Column(NamedTuple):
    heading: str
    role: Role = Role.TEXT
    needs_heading: bool = True  # It is False where a cell is clear without it, as "3 ms" may be.

    @property
    def is_numeric(self) -> bool:
        return self.role in (Role.NUMBER, Role.SHARE)


class Cell(NamedTuple):
    text: str  # It may hold anything, since each output escapes it.
    value: float | None = None  # The number that the text stands for. A page sorts by it.
    frame: Frame | None = None  # The line that the text names. A page quotes its source.


def site_cell(frame: Frame | None) -> Cell:
    return Cell("") if frame is None else Cell(place(frame), frame=frame)


def share_cell(share: float) -> Cell:
    return Cell(f"{share:.0%}", share)


class Row(NamedTuple):
    cells: Sequence[Cell]  # There is one for each column, and the first names the row.
    children: Sequence["Row"] = ()  # The parts of this row.
    is_open: bool = True  # Whether a tree shows the children before the reader asks for them.


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[Column]
    rows: Sequence[Row]
    form: Form = Form.BREAKDOWN
    left_out: int = 0  # The reader is told that so many further rows are in the JSON.
    is_minor: bool = False  # It says less than the other tables, so it comes after them.
    keeps_place: bool = False  # On the first screen it gets its lines as early as the first table.
    side: Side | None = None
    caption: str = ""  # A sentence without which its figures could be misread.
    # Only a page uses the rest.
    subtitle: str = ""
    hint: str = ""  # A sentence on how to read it.
    description: str = ""  # What a screen reader calls it, if not by its title.
    anchor: str = ""  # The id that a link can name. The page must not have it already.
    folded_under: str = ""  # Lists that give the same heading here are folded up under it.

    def cut(self, count: int) -> "Table":
        """Keep the first rows, and count the others as left out."""
        dropped = max(len(self.rows) - count, 0)
        return replace(self, rows=self.rows[:count], left_out=self.left_out + dropped)

    def walk(self) -> Iterator[tuple[int, Row]]:
        """Every row with its depth, each followed by its children."""
        waiting = [(0, row) for row in reversed(self.rows)]
        while waiting:
            depth, row = waiting.pop()
            yield depth, row
            waiting += [(depth + 1, child) for child in reversed(row.children)]

    def find_columns(self, role: Role) -> list[int]:
        """The first column is the rows' names, whatever its role."""
        return [at for at, column in enumerate(self.columns) if at and column.role is role]

    def without(self, dropped: Container[int | None]) -> "Table":
        """Drop the columns with these indices."""
        kept = [at for at in range(len(self.columns)) if at not in dropped]

        def narrow(row: Row) -> Row:
            children = [narrow(child) for child in row.children]
            return row._replace(cells=[row.cells[at] for at in kept], children=children)

        columns = [self.columns[at] for at in kept]
        return replace(self, columns=columns, rows=[narrow(row) for row in self.rows])

    def without_empty_columns(self) -> "Table":
        """Drop the headings that have nothing under them."""
        filled = {at for _, row in self.walk() for at, cell in enumerate(row.cells) if cell.text}
        headed = {at for at, column in enumerate(self.columns) if at and column.heading}
        return self.without(headed - filled)


def in_reading_order(tables: Iterable[Table]) -> list[Table]:
    return sorted(tables, key=lambda table: table.is_minor)
