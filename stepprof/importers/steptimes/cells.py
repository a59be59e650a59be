"""Columns of text as numbers, in whichever way people and spreadsheets spell them."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np

from stepprof.importers.steptimes.clocks import STAMP, parse_stamps
from stepprof.importers.steptimes.names import SECONDS_PER, STEP_WORDS
from stepprof.importers.steptimes.sheet import Column, shorten
from stepprof.recording.model import Ints

SAMPLE_CELLS = 2000
MISSING = frozenset(
    ("", "-", "--", "?", "na", "n/a", "#n/a", "nan", "-nan", "null", "none", "nat", "\\n", "—")
) | {sign + word for sign in ("", "+", "-") for word in ("inf", "infinity")}

_UNIT = "|".join(sorted(SECONDS_PER, key=len, reverse=True))
_STEP = "|".join(sorted(STEP_WORDS, key=len, reverse=True))
# What may follow a time: "ms", "s/it" or "it/s".
SUFFIX = (
    rf"(?:(?P<unit>{_UNIT})(?P<per>(?: ?/ ?| per )(?:{_STEP}))?"
    rf"|(?P<rate>(?:{_STEP})(?: ?/ ?| per )(?:second|sec|s)))"
)
# "1 day, 2:03:04", "03:04" or "1h 2m 3.5s".
SPAN = r"(?:\d+ days?,? )?\d+(?::\d\d){1,2}(?:\.\d+)?|(?:\d+h ?)?\d+m(?:in)? ?\d+(?:\.\d+)?s"
_SPAN = re.compile(SPAN)
_QUANTITY = re.compile(
    r"(?P<number>[-+]?(?:(?:\d{1,3}(?:[.,' ]\d{3})+|\d+)(?:[.,]\d+|\.)?|[.,]\d+)(?:e[-+]?\d+)?)"
    rf" ?{SUFFIX}?",
    re.IGNORECASE,
)
_MINUTES_OF_THE_HOUR = re.compile(r"\d\d:\d\d[.,]\d")  # A spreadsheet saves timestamps like this.
_WRAPPED = re.compile(r"(?:(?:np|numpy)\.\w+|tensor|[aA]rray)\(\[?([^,\])]*).*\)")
_GROUPED = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(?:\{mark}\d{{3}})+") for mark in ".,"}


def is_value(cell: str) -> bool:
    cell = _clean(cell)
    return bool(_QUANTITY.fullmatch(cell) or _SPAN.fullmatch(cell) or _is_stamp(cell))


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark that the cells prove, if any: "1,234" proves nothing."""
    votes = {".": 0, ",": 0}
    for cell in cells:
        if match := _QUANTITY.fullmatch(_clean(cell)):
            number = match["number"]
            mark = "." if number.rfind(".") > number.rfind(",") else ","
            if number.count(mark) == 1 and not _GROUPED[mark].fullmatch(number):
                votes[mark] += 1
    return max(votes, key=lambda mark: votes[mark]) if any(votes.values()) else None


def parse_column(name: str, cells: Sequence[str], lines: Ints, mark: str | None) -> Column:
    """`mark` is the decimal mark of the rest of the file, where that is known."""
    sample = [_clean(cell) for cell in cells[:: len(cells) // SAMPLE_CELLS + 1] if cell]
    # A length of time gains its hours only after the first one.
    is_length = any(cell.count(":") == 1 and _SPAN.fullmatch(cell) for cell in sample)
    if sum(map(_is_stamp, sample)) > len(sample) / 2 and not is_length:
        return Column(name, parse_stamps(cells), in_seconds=True, dated=True)
    mark = decimal_mark(sample) or _mark_by_size(sample, mark)
    unit = next((each for each in ("ms", "s") if sample and sample[0].endswith(each)), "")
    if mark != "," and (not unit or all(cell.endswith(unit) for cell in cells if cell)):
        with suppress(ValueError):  # Most columns are this plain, and are read far faster so.
            scale, end = SECONDS_PER.get(unit, 1.0), -len(unit) or None
            values = np.array([float(cell[:end]) if cell else math.nan for cell in cells]) * scale
            return Column(name, np.where(np.isfinite(values), values, np.nan), bool(unit), scale)
    column = _parse_each(name, cells, lines, mark)
    if all(map(_MINUTES_OF_THE_HOUR.fullmatch, sample)):
        known = ~np.isnan(column.values)
        column.values[known] += 3600 * np.cumsum(np.diff(column.values[known], prepend=0) < -1800)
    return column


def looks_cut(last: str, earlier: Sequence[str]) -> bool:
    """Whether the number that ends a file with no final newline has lost digits."""
    shapes = [_digits(cell) for cell in earlier[-50:] if cell]
    if len(shapes) < 3:
        return False
    whole, decimals = _digits(last)
    fewest = min(each for _, each in shapes)
    if fewest == 0:
        return decimals == 0 and whole < min(each for each, _ in shapes)
    return decimals == 0 or (decimals < fewest and all(each == fewest for _, each in shapes))


def _digits(cell: str) -> tuple[int, int]:
    whole, _, decimals = cell.strip().replace(",", ".").partition(".")
    return len(whole), len(decimals)


def _clean(cell: str) -> str:
    if not cell.isascii():
        cell = unicodedata.normalize("NFKC", cell).replace("−", "-").replace("’", "'")
    cell = cell.strip().strip("\"'")
    return _WRAPPED.sub(r"\1", cell) if cell.endswith(")") else cell


def _is_stamp(cell: str) -> bool:
    match = STAMP.search(cell[:60])
    return match is not None and len(match[0]) >= len(cell) - 9  # room for a weekday and a year


def _mark_by_size(sample: list[str], mark: str | None) -> str | None:
    """Beside "980", "1,020" is a thousand and twenty."""
    plain = any(len(cell) == 3 and cell.isdigit() for cell in sample)
    return "." if plain and any("," in cell for cell in sample) else mark


def _parse_each(name: str, cells: Sequence[str], lines: Ints, mark: str | None) -> Column:
    values = np.full(len(cells), np.nan)
    has_unit = np.zeros(len(cells), bool)
    units = set()
    problems: dict[int, str] = {}
    firsts: dict[str, int] = {}  # Clocks and rates repeat, so each cell is parsed only once.
    same = [firsts.setdefault(cell, row) for row, cell in enumerate(cells)]
    for cell, row in zip(map(_clean, firsts), firsts.values(), strict=True):
        if match := _QUANTITY.fullmatch(cell):
            number, unit, _, rate = match.groups()
            value = _to_float(number, mark)
            if math.isnan(value):
                problems[row] = "is not a number. Correct or empty it"
            elif mark is None and "," in number:
                problems[row] = "could be thousands or decimals. Write it with a decimal point"
            if rate:
                value = 1 / value if value else math.nan
            if unit:
                units.add(scale := SECONDS_PER.get(unit.lower(), 1.0))
                value *= scale
            values[row] = value
            has_unit[row] = bool(unit or rate)
        elif _SPAN.fullmatch(cell):
            values[row], has_unit[row] = _span_seconds(cell), True
        elif cell.lower() not in MISSING and not cell.lower().startswith(("nan", "inf")):
            problems[row] = "is not a number. Correct or empty it"
    values[np.isinf(values)] = np.nan
    bare = np.flatnonzero(~has_unit & (np.abs(values) > 0))
    if has_unit.any() and len(bare):
        problems[int(bare[0])] = "has no unit, and other values have one. Give each a unit"
    column = Column(name, values[same], bool(has_unit.any()), written_in=min(units, default=1.0))
    if problems:
        row = min(problems)
        value_text = shorten(cells[row], 30)
        column.problem = f'line {lines[row]}: "{value_text}" in "{name}" {problems[row]}.'
    return column


def _to_float(number: str, mark: str | None) -> float:
    number = number.replace(" ", "").replace("'", "")
    group = "." if mark == "," else ","
    whole = number.partition(mark or ".")[0]
    if group in whole:
        if not _GROUPED[group].fullmatch(whole):
            # The other mark, in a cell that can only be read one way.
            return _plain_float(number.replace(",", ".")) if whole == number else math.nan
        number = number.replace(group, "")
    return _plain_float(number.replace(",", "."))


def _plain_float(number: str) -> float:
    try:
        return float(number)
    except ValueError:
        return math.nan


def _span_seconds(cell: str) -> float:
    parts = [float(part) for part in re.findall(r"[\d.]+", cell)]
    days = parts.pop(0) if "day" in cell else 0.0
    return days * 86400 + sum(part * 60.0**place for place, part in enumerate(reversed(parts)))
