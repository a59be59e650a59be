"""What every step-time format is parsed into, before anything decides what its fields mean."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TextIO

from stepprof.errors import StepprofError
from stepprof.importers.source import MB
from stepprof.recording.model import Bools, Floats, Ints

MAX_LINE = 256 * MB
DETAIL_LENGTH = 120


class Options(NamedTuple):
    column: str | None = None
    unit: str | None = None
    pattern: str | None = None


@dataclass
class Column:
    name: str
    values: Floats  # NaN where a row has none
    in_seconds: bool = False  # the cells had units, so `values` are converted already
    written_in: float = 1.0  # the unit that those cells had, in seconds
    dated: bool = False  # the cells were dates or times of day
    problem: str | None = None  # why it cannot give times; raised only if it is chosen
    unsmoothed: bool = False  # logged as "value (average)"
    covers: int = 1  # logged as the sum of that many steps, and divided by it


class Mark(NamedTuple):
    """A line that tells of other work than a step."""

    line: int
    kind: str  # evaluation, checkpoint, logging or restart
    text: str


@dataclass
class Sheet:
    kind: str  # table, log or tensorboard
    lines: Ints  # where each row stands in the file
    columns: list[Column]  # only those that may matter
    names: list[str]  # of all columns, for messages
    marks: list[Mark] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.lines)

    def take(self, rows: Bools | Ints) -> "Sheet":
        columns = [replace(column, values=column.values[rows]) for column in self.columns]
        return replace(self, lines=self.lines[rows], columns=columns)


def read_lines(text: TextIO) -> Iterator[str]:
    """The lines of `text`, never holding more than MAX_LINE of one."""
    while line := text.readline(MAX_LINE):
        if len(line) == MAX_LINE:
            raise StepprofError(
                f"has a line over the limit of {MAX_LINE // MB} MB. Write one record a line."
            )
        # A crash on a network file system leaves runs of zero bytes in a log.
        yield line.replace("\0", "")


def shorten(text: str, length: int = DETAIL_LENGTH) -> str:
    text = " ".join(text[: 4 * length].split())
    text = "".join(filter(str.isprintable, text))
    return text if len(text) <= length else text[: length - 3] + "..."


def listed(names: list[str], most: int = 8) -> str:
    shown = ", ".join(f'"{shorten(name, 40)}"' for name in names[:most])
    return shown + (f" and {len(names) - most} more" if len(names) > most else "")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "s")
