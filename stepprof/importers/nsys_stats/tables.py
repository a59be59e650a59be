"""Finds the summary tables in what `nsys stats` prints, however it was saved or pasted."""

import csv
import re
from collections.abc import Iterator
from typing import NamedTuple

_UNIT = r"(?: ?\((?:[nuµm]?s|sec|[KMG]i?B|B)\))?"
_NUMERIC = (
    r"(?:Time ?\(%\)|Total Time|Total|Time|Num Calls|Calls|Instances|Operations|Count|Average|Avg"
    rf"|Median|Med|Minimum|Min|Maximum|Max|StdDev){_UNIT}"
)
_TEXTUAL = r"(?:Name|Operation|Category|Style|Range|GridXYZ|BlockXYZ|Source|Event)(?![a-z])"
_COLUMN = re.compile(rf"{_NUMERIC}(?![a-z])|{_TEXTUAL}")
_HEADER = re.compile(rf"(?:{_NUMERIC}[ \t]{{1,400}}){{3,12}}(?:[ \t]{{0,400}}{_TEXTUAL}){{1,4}}")
# Other people's tables have a total, a count and a name too.
_TELLTALE = re.compile(r"Total Time \(\w+\)|Time ?\(%\)|Total \(\w*B\)|Total\W+Operations", re.I)
_COUNT = re.compile(r"(Num )?Calls|Instances|Operations|Count", re.I)
_NUMBER = r"\d(?:[\d.,'\u00a0\u202f]{0,30}\d)?(?:[eE][-+]?\d+)?%?"
# What nsys prints between reports. The next table may be of a shape that is not known here.
_TABLE_END = re.compile(
    r"(Exporting|Processing|Running) \[|\[\d+/\d+\] |\*\* [A-Z]|SKIPPED:|^Generat(ing|ed)\b"
    r"|^[A-Z][\w ]{1,60} Statistics\b",
    re.MULTILINE,
)
_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_ESCAPES = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_DELIMITERS = ",;\t|"


class RawTable(NamedTuple):
    columns: list[str]
    rows: list[list[str]]
    unread: list[str]  # lines that start as a row does but are none


def has_header(text: str) -> bool:
    text = _plain(text)
    spaced = (header[0] for header in _HEADER.finditer(text))
    return any(map(_TELLTALE.search, spaced)) or any(map(_split_header, text.split("\n")))


def find_tables(text: str) -> list[RawTable]:
    text = _plain(text)
    return list(_delimited_tables(text.split("\n"))) or list(_spaced_tables(text))


def _plain(text: str) -> str:
    text = _ESCAPES.sub("", text).translate(_FULL_WIDTH)
    # A no-break space groups digits in some locales, and stands for any space on a web page.
    return text.replace("\u00a0", " ") if re.search(r"\D\u00a0|\u00a0\D", text) else text


def _table_lines(text: str) -> list[str]:
    end = _TABLE_END.search(text)
    return text[: end.start() if end else None].split("\n")


def _cells(line: str, delimiter: str) -> list[str]:
    try:
        cells = next(csv.reader([line.strip(" ")], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        return [line]
    return [cell.strip() for cell in cells]


def _split_header(line: str) -> tuple[str, list[str]] | None:
    if not _TELLTALE.search(line):
        return None
    for delimiter in _DELIMITERS:
        cells = _cells(line, delimiter)
        known = [cell for cell in cells if re.fullmatch(_COLUMN.pattern, cell, re.IGNORECASE)]
        if len(known) >= 3 and any(_COUNT.fullmatch(cell) for cell in known):
            return delimiter, cells
    return None


def _delimited_tables(lines: list[str]) -> Iterator[RawTable]:
    headers = [(i, header) for i, line in enumerate(lines) if (header := _split_header(line))]
    ends = [i for i, _ in headers[1:]] + [len(lines)]
    for (at, (delimiter, columns)), end in zip(headers, ends, strict=False):
        table = RawTable(columns, [], [])
        width = max(i for i, column in enumerate(columns) if column) + 1
        for line in _table_lines("\n".join(lines[at + 1 : end])):
            cells = _cells(line, delimiter)
            if not any(re.fullmatch(_NUMBER, cell.replace(" ", "")) for cell in cells):
                continue
            if len(cells) >= width and cells[width - 1]:
                table.rows.append(cells)
            else:
                table.unread.append(line)
        yield table


def _spaced_tables(text: str) -> Iterator[RawTable]:
    """Line ends count for nothing here: a web page runs the rows together."""
    headers = list(_HEADER.finditer(text))
    ends = [header.start() for header in headers[1:]] + [len(text)]
    for header, end in zip(headers, ends, strict=False):
        columns = _COLUMN.findall(header[0])
        figures = sum(not re.match(_TEXTUAL, column) for column in columns)
        table = RawTable(columns, [], [])
        row = re.compile(rf"(?:^|(?<=[\s\]…)]))((?:{_NUMBER}[ \t]+){{{figures}}})(?=\S)")
        for line in _table_lines(text[header.end() : end]):
            before, *parts = row.split(line)
            if re.match(rf"\s*{_NUMBER}[ \t]+{_NUMBER}(\s|$)", before):
                table.unread.append(line)
            for numbers, rest in zip(parts[::2], parts[1::2], strict=True):
                cells = re.split(r"[ \t]+", numbers.strip())
                if re.search(rf"[ \t]{_NUMBER}[ \t]+{_NUMBER}[ \t]+{_NUMBER}\s", rest + " ") and (
                    "GridXYZ" not in columns
                ):
                    table.unread.append(rest)  # the next row's first figure is stuck to this name
                table.rows.append([*cells, *_split_text(rest.strip(), columns[figures:])])
        yield table


def _split_text(text: str, columns: list[str]) -> list[str]:
    """Only the last column holds spaces, but for a launch's three dimensions."""
    cells = []
    for column in columns[:-1]:
        *words, text = [*text.split(None, 3 if column.endswith("XYZ") else 1)] or [""]
        cells.append(" ".join(words))
    return [*cells, text]
