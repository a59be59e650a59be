"""JSON Lines, and JSON documents that hold a list of numbers or of records."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from stepprof.errors import NoStepsError, StepprofError
from stepprof.importers.source import GB, Source
from stepprof.importers.steptimes.sheet import Options, Sheet, counted, read_lines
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
_BETWEEN = re.compile(r"[\s,]*")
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
            if by_line:
                sheet = _collect(_line_records(read_lines(text), notes), options)
            else:
                sheet = _collect(_document_records(text.read(MAX_DOCUMENT), notes), options)
    except RecursionError:
        raise _too_deep() from None
    sheet.notes += notes
    return sheet


def _line_records(lines: Iterable[str], notes: list[str]) -> Iterator[Record]:
    broken = []
    number = 0
    for number, line in enumerate(lines, 1):
        line = line.strip("\ufeff \t\n")
        try:
            if line:
                yield number, _DECODER.raw_decode(_LAST_COMMA.sub("}", line), line.index("{"))[0]
        except ValueError:
            broken.append(number)
    if broken[-1:] == [number]:
        notes.append("The last line is cut off and was left out.")
        broken.pop()
    if broken:
        notes.append(
            f"Left out {counted(len(broken), 'line')} of bad JSON, first line {broken[0]}."
        )


def _document_records(text: str, notes: list[str]) -> Iterator[Record]:
    if len(text) == MAX_DOCUMENT:
        raise StepprofError(
            f"is over the limit of {MAX_DOCUMENT / GB:g} GB for one JSON document. Use JSON Lines."
        )
    items = list(_items(text, notes))
    if len(items) == 1 and isinstance(items[0], dict):
        items = _rows_within(items[0])
    return enumerate(items, 1)


def _items(text: str, notes: list[str]) -> Iterator[Any]:
    """The items of an array, or documents that follow one another, up to a cut-off end."""
    text = text.rstrip()
    at = _skip(text, 0)
    is_array = text.startswith("[", at)
    at = _skip(text, at + is_array)
    while at < len(text):
        if is_array and text[at] == "]":
            if at + 1 < len(text):
                raise StepprofError("has more text after its JSON array. Give one array a file.")
            return
        try:
            item, end = _DECODER.raw_decode(text, at)
        except json.JSONDecodeError as error:
            cut = error.msg.startswith("Unterminated") or not re.search(
                r"[\]},]", text[error.pos :]
            )
            if not cut or at <= 1:
                raise StepprofError(
                    f"is {'cut off' if cut else 'not valid JSON'} at line {error.lineno} "
                    f"({error.msg}). Repair it, or write it again."
                ) from None
            break
        if is_array and isinstance(item, str) and end >= len(text) - 1 and text[-1] not in "],":
            break
        yield item
        at = _skip(text, end)
    if is_array or at < len(text):
        notes.append("The file is cut off; the records before the cut were read.")


def _skip(text: str, at: int) -> int:
    match = _BETWEEN.match(text, at)
    return match.end() if match else at


def _rows_within(document: dict[str, Any]) -> list[Any]:
    """The longest list in a document, or its lists of that length side by side."""
    if {"schema", "findings"} <= document.keys():  # its "lost_s" would pass for step times
        raise StepprofError("is stepprof's own result. Give the recording or log that it is of.")
    if _is_numbered(document):
        return [
            {"index": key, **each} if isinstance(each, dict) else [key, each]
            for key, each in document.items()
        ]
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
        raise _too_deep()
    for key, value in record.items():
        if type(value) is dict and not _is_numbered(value):
            yield from _flatten(value, f"{prefix}{key}.", depth + 1)
        else:
            yield prefix + key, value


def _collect(records: Iterable[Record], options: Options) -> Sheet:
    columns: dict[str, list[str] | None] = {}  # None: not wanted
    lines: list[int] = []
    for line, record in records:
        named = isinstance(record, dict)
        if not named:
            cells = record if isinstance(record, list) else [record]
            if len(cells) > MOST_NAMES:
                raise StepprofError("holds lists within a list. Give one list of step times.")
            record = dict(zip(unnamed(len(cells)), cells, strict=True))
        row = len(lines)
        lines.append(line)
        for name, value in _flatten(record, "", 0):
            if name not in columns and len(columns) < MOST_NAMES:
                columns[name] = [] if not named or is_wanted(name, options) else None
            column = columns.get(name)
            if column is not None and len(column) <= row:
                column += [""] * (row - len(column))
                column.append(value if type(value) is str else _text(value))
    wanted = [
        (name, column + [""] * (len(lines) - len(column)))
        for name, column in columns.items()
        if column is not None
    ]
    return make_sheet(wanted, np.array(lines, np.int64), list(columns), options, ".")


def _text(value: Any) -> str:
    return "a list" if isinstance(value, list) else "" if value is None else str(value)


def _too_deep() -> StepprofError:
    return StepprofError(f"is nested past the limit of {MAX_NESTING} levels. Flatten its records.")
