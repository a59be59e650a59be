"""JSON Lines, and JSON documents that hold a list of numbers or of records."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, TextIO

import numpy as np

from stepprof.errors import NoStepsError, StepprofError
from stepprof.importers.source import GB, Source
from stepprof.importers.steptimes.sheet import CUT_OFF, Options, Sheet, counted, read_lines
from stepprof.importers.steptimes.tables import is_wanted, make_sheet, unnamed

MAX_NESTING = 100
MAX_DOCUMENT = 1 * GB
MOST_NAMES = 10_000

_RECORD_LINE = re.compile(r'\s*\{\s*".*\}\s*,?\s*$')
# A log may start with a bracket too, as in "[0] step 1" or "[1,0]<stdout>".
_DOCUMENT = re.compile(
    r'\s*(?:\{\s*["}]|\[[\s\[]*\{\s*["}]|\[(?:[\s\[\]\d.,eE+"-]|NaN|null|Infinity)*[a-zA-Z]{0,7}$)'
)
_LAST_COMMA = re.compile(r",\s*\}$")
_ITEM = re.compile(r"[^\s,]")
# Numbers stay text, so that a table and a JSON file are read by the same rules.
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str, strict=False)

Record = tuple[int, Any]  # its line or its place in the list, and its value


def is_json_lines(sample: list[str]) -> bool:
    lines = [line for line in sample if line.strip()]
    whole = sum(bool(_RECORD_LINE.match(line)) for line in lines)
    return whole > 1 and whole >= len(lines) / 2 and not lines[0].rstrip().endswith(("[", "{"))


def is_document(sample: list[str]) -> bool:
    return bool(_DOCUMENT.match("".join(line[:2000] for line in sample[:5])[:2000]))


def read_json(source: Source, options: Options, *, by_line: bool) -> Sheet:
    notes: list[str] = []
    try:
        with source.text() as text:
            records = (_line_records if by_line else _document_records)(text, notes)
            sheet = _collect(records, options)
    except RecursionError:
        raise StepprofError(f"is nested past the limit of {MAX_NESTING} levels.") from None
    sheet.notes += notes
    return sheet


def _line_records(file: TextIO, notes: list[str]) -> Iterator[Record]:
    broken = []
    for number, line in enumerate(read_lines(file), 1):
        try:
            if text := _LAST_COMMA.sub("}", line.strip("\ufeff \t\n")):
                yield number, _DECODER.raw_decode(text, text.index("{"))[0]
        except ValueError:
            broken += [number] if line.endswith("\n") else []
            notes += [] if line.endswith("\n") else [CUT_OFF]
    for first in broken[:1]:
        notes.append(f"Left out {counted(len(broken), 'line')} of bad JSON, first line {first}.")


def _document_records(file: TextIO, notes: list[str]) -> Iterator[Record]:
    if len(text := file.read(MAX_DOCUMENT)) == MAX_DOCUMENT:
        raise StepprofError(
            f"is over the limit of {MAX_DOCUMENT / GB:g} GB for one JSON document. Use JSON Lines."
        )
    items = list(_items(text.strip(), notes))
    if len(items) == 1 and isinstance(items[0], dict):
        items = _rows_within(items[0])
    return enumerate(items, 1)


def _items(text: str, notes: list[str]) -> Iterator[Any]:
    """The items of an array, or documents that follow one another, up to a cut-off end."""
    at = is_array = int(text.startswith("["))
    while (start := _ITEM.search(text, at)) and start[0] != "]":
        try:
            item, at = _DECODER.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            cut = "Unterminated" in error.msg or not re.search(r"[\]},]", text[error.pos :])
            if cut and at > 1:
                break
            raise StepprofError(
                f"is {'cut off' if cut else 'not valid JSON'} at line {error.lineno} "
                f"({error.msg}). Repair it, or write it again."
            ) from None
        if not isinstance(item, str) or text[at : at + 2].strip("."):  # It may be a cut number.
            yield item
    if start and start[0] == "]" and start.end() < len(text):
        raise StepprofError("has more text after its JSON array. Give one array a file.")
    if (start and start[0]) != ("]" if is_array else None):
        notes.append("The file is cut off; the records before the cut were read.")


def _rows_within(document: dict[str, Any]) -> list[Any]:
    """The longest list in a document, or its lists of that length side by side."""
    if {"schema", "findings"} <= document.keys():  # its "lost_s" would pass for step times
        raise StepprofError("is stepprof's own result. Give the recording or log that it is of.")
    if _is_numbered(document):
        rows = document.items()
        return [{"index": key, **row} if isinstance(row, dict) else [key, row] for key, row in rows]
    parts = dict(_flatten(document, "", 0))
    lists = {name: each for name, each in parts.items() if isinstance(each, list)}
    length = max(map(len, lists.values()), default=0)
    # pandas keys each column by row, and Megatron's test results key each by step.
    keyed = {name: each for name, each in parts.items() if _is_numbered(each)}
    if len(keys := sorted({key for column in keyed.values() for key in column}, key=int)) > length:
        return [{"index": key, **{name: keyed[name].get(key) for name in keyed}} for key in keys]
    if length == 0:
        raise NoStepsError("is JSON that holds no list of steps. Give a log, a table or a trace.")
    longest = {name: each for name, each in lists.items() if len(each) == length}
    for each in longest.values():
        if isinstance(each[0], dict | list):
            return each
    return [dict(zip(longest, row, strict=True)) for row in zip(*longest.values(), strict=True)]


def _is_numbered(value: Any) -> bool:
    return isinstance(value, dict) and bool(value) and all(map(str.isdecimal, value))


def _flatten(record: dict[str, Any], prefix: str, depth: int) -> Iterator[tuple[str, Any]]:
    """An object that is keyed by numbers stays whole."""
    if depth > MAX_NESTING:
        raise RecursionError
    for key, value in record.items():
        if type(value) is dict and not _is_numbered(value):
            yield from _flatten(value, f"{prefix}{key}.", depth + 1)
        else:
            yield prefix + key, value


def _collect(records: Iterable[Record], options: Options) -> Sheet:
    columns: dict[str, dict[int, str] | None] = {}  # None: not wanted
    lines: list[int] = []
    for line, record in records:
        if not (named := isinstance(record, dict)):
            cells = record if isinstance(record, list) else [record]
            if len(cells) > MOST_NAMES:
                raise StepprofError("holds lists within a list. Give one list of step times.")
            record = dict(zip(unnamed(len(cells)), cells, strict=True))
        lines.append(line)
        for name, value in _flatten(record, "", 0):
            if name not in columns and len(columns) < MOST_NAMES:
                columns[name] = {} if not named or is_wanted(name, options) else None
            if (column := columns.get(name)) is not None and value is not None:
                column[line] = "a list" if isinstance(value, list) else str(value)
    wanted = [(name, [c.get(n, "") for n in lines]) for name, c in columns.items() if c is not None]
    return make_sheet(wanted, np.array(lines, np.int64), list(columns), options, ".")
