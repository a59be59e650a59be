"""A table's cells as counts, seconds and bytes, whatever the locale and the units."""

import re
from collections import defaultdict
from typing import NamedTuple

from stepprof.errors import StepprofError
from stepprof.importers.activity import vocabulary as words
from stepprof.importers.nsys_stats.tables import RawTable
from stepprof.importers.source import Source

_UNITS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1.0, "sec": 1.0, "b": 1.0}
_UNITS |= {"kb": 1e3, "mb": 1e6, "gb": 1e9, "kib": 2.0**10, "mib": 2.0**20, "gib": 2.0**30}
_ROLES = {
    "share": r"time ?\(%\)",
    "total": r"total( time)?( ?\(\w+\))?|time ?\(\w+\)",
    "count": r"num calls|calls|instances|operations|count",
    "mean": r"(average|avg)( ?\(\w+\))?",
    "name": r"name|operation",
    "category": r"category",
}
_MEMORY_OPERATION = re.compile(r"^\[CUDA (memcpy|memset|Unified)")


class Row(NamedTuple):
    name: str
    calls: int
    total: float  # seconds, or bytes in a table of sizes
    share: float | None  # percent


class _FigureError(Exception):
    pass


def parse_in_any_locale(source: Source, tables: list[RawTable]) -> list[dict[str, list[Row]]]:
    """nsys prints in the user's locale. Total = count × mean tells which mark is the decimal."""
    failures = []
    for decimal in ".,":
        try:
            return [_parse_table(table, decimal) for table in tables]
        except _FigureError as error:
            failures.append(error)
    raise StepprofError(
        f"{source.name}: {failures[0]}. Paste the table as nsys printed it, or save it with "
        "`nsys stats --format csv`."
    )


def _parse_table(table: RawTable, decimal: str) -> dict[str, list[Row]]:
    at = {
        role: index
        for index, column in enumerate(table.columns)
        for role, pattern in _ROLES.items()
        if re.fullmatch(pattern, column, re.IGNORECASE)
    }
    foreign = {"source", "range", "style"} & {column.lower() for column in table.columns}
    if foreign or not {"total", "count", "name"} <= set(at):
        return {}
    total_column = table.columns[at["total"]].lower()
    sizes = "time" not in total_column
    unit = re.search(r"\((\w+)\)", total_column)
    # Before they named their units, the tables were in nanoseconds and KiB.
    scale = _UNITS.get(unit[1] if unit else "kib" if sizes else "ns")
    if scale is None:
        raise _FigureError(f"the column {table.columns[at['total']]!r} has an unknown unit")
    names = [cells[at["name"]] for cells in table.rows]
    is_api = sum(bool(words.ANY_API.match(name)) for name in names) * 2 > len(names)
    is_kernels = table.columns[at["count"]].lower() == "instances"
    groups = defaultdict(list)
    for name, cells in zip(names, table.rows, strict=True):
        category = cells[at["category"]] if "category" in at else ""
        if _MEMORY_OPERATION.match(name):
            group = "size" if sizes else "copy"
        elif category == "CUDA_API" or (is_api and not category and not is_kernels):
            group = "cuda_call"
        elif is_kernels:
            group = "kernel"
        else:
            continue
        total, count = (_parse_number(cells[at[role]], decimal) for role in ("total", "count"))
        mean = _parse_number(cells[at["mean"]], decimal) if "mean" in at else None
        _check_figures(name, total, count, mean, rounding=1.0 if scale == 1e-9 else 0.06)
        share = _parse_number(cells[at["share"]], decimal) if "share" in at else None
        groups[group].append(Row(name, int(count), total * scale, share))
    return groups


def _parse_number(text: str, decimal: str) -> float:
    marks = re.escape(",.".replace(decimal, "")) + "' \u00a0\u202f"
    pattern = (
        rf"(\d+|[1-9]\d{{0,2}}(?:[{marks}]\d{{3}})+)(?:{re.escape(decimal)}(\d*))?([eE][-+]?\d\d?)?"
    )
    match = re.fullmatch(pattern, text.removesuffix("%").strip())
    if match is None or len(text) > 40:
        raise _FigureError(f"{text[:40]!r} is not a number")
    return float(re.sub(r"\D", "", match[1]) + "." + (match[2] or "0") + (match[3] or ""))


def _check_figures(
    name: str, total: float, count: float, mean: float | None, rounding: float
) -> None:
    adds_up = mean is None or abs(total - count * mean) <= 0.02 * total + rounding * count
    if not (adds_up and count.is_integer()):
        raise _FigureError(f"in the row of {name[:40]}, the total is not the count times the mean")


def lacks_rows(rows: list[Row]) -> bool:
    """The largest row's share of the time tells what all rows must add up to."""
    largest = max(rows, key=lambda row: row.total, default=None)
    if largest is None or largest.share is None:
        return False
    rounding = 1.0 if all((row.share or 0.0).is_integer() for row in rows) else 0.1
    return sum(row.total for row in rows) * (largest.share + rounding) / 100 < largest.total
