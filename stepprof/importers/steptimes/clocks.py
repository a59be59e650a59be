"""Dates and times of day, as seconds. Only differences matter, so the date may be missing."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from itertools import pairwise

import numpy as np

from stepprof.recording.model import Floats

DAY = 86400.0
LONGEST_GAP_OVER_MIDNIGHT = 6 * 3600.0

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?i:{'|'.join(_MONTHS)})[a-z]{{0,6}}\.?"
_DATE = (
    r"\d{1,4}[-/.]\d\d?(?:[-/.]\d{1,4})?"
    rf"|{_MONTH} {{1,2}}\d\d?(?:,? \d{{4}})?"
    rf"|\d\d?[-/ ]{_MONTH}(?:[-/ ]\d{{4}}|[-/]\d\d)?"
    r"|20\d{6}|[IWEF]\d{4}(?:\d{4})?"  # The last is glog's level and date.
)
STAMP = re.compile(
    rf"(?<![\d.])(?:(?P<date>{_DATE})(?:,? {{1,2}}|[T_:-]))?"
    r"(?P<hour>\d{1,3})(?(date)[:-]|:)(?P<minute>\d\d)[:-](?P<second>\d\d(?:[.,]\d+|:\d{3}\b)?)"
    r"(?: ?(?P<half>[AaPp][Mm])\b)?(?: ?(?:Z\b|UTC\b|(?P<zone>[+-]\d\d:?\d\d)\b))?"
)


def parse_stamps(cells: Sequence[str]) -> Floats:
    """Seconds on one clock, and NaN for a cell that holds no time."""
    seconds = np.full(len(cells), np.nan)
    dates: dict[str | None, int] = {}
    which = np.zeros(len(cells), np.int64)
    for row, cell in enumerate(cells):
        if (match := STAMP.search(cell)) is None:
            continue
        day, hour, minute, second, half, zone = match.groups()
        hours = int(hour) % 12 + 12 * (half[0] in "Pp") if half else int(hour)
        time = hours * 3600 + int(minute) * 60 + float(second.replace(",", ".").replace(":", "."))
        if zone:
            time -= int(zone[:3]) * 3600 + int(zone[0] + zone[-2:]) * 60
        seconds[row] = time
        which[row] = dates.setdefault(day, len(dates))
    days = _day_numbers([day for day in dates if day]) if None not in dates else None
    if days:
        return np.asarray(seconds + DAY * (np.array(days, float) - days[0])[which])
    known = ~np.isnan(seconds)
    times = seconds[known]
    change = np.diff(times, prepend=times[:1])
    # Ranks interleave, so the clock may also step back over midnight for a line.
    crossed = (np.abs(change) > DAY - LONGEST_GAP_OVER_MIDNIGHT) & (np.abs(change) < DAY)
    seconds[known] = times - DAY * np.cumsum(np.sign(change) * crossed)
    return seconds


def _day_numbers(dates: list[str]) -> list[int] | None:
    """Of the orders in which the dates can be read, the one that keeps them closest together."""
    readings = []
    for order in ("ymd", "mdy", "dmy"):
        with suppress(ValueError):
            readings.append(_read_dates([_date_parts(text, order) for text in dates]))
    return min(readings, key=lambda days: sum(abs(b - a) for a, b in pairwise(days)), default=None)


def _date_parts(text: str, order: str) -> dict[str, int]:
    digits = re.findall(r"\d+", text)
    if name := re.search(r"[A-Za-z]{3}", text):
        month = _MONTHS.index(name[0].lower()) + 1
        return {"m": month, **dict(zip("dy", map(int, digits), strict=False))}
    if len(digits) == 1:
        digits = [part for part in (digits[0][:-4], text[-4:-2], text[-2:]) if part]
    keys = order if len(digits) == 3 else order.replace("y", "")
    return dict(zip(keys, map(int, digits), strict=True))


def _read_dates(dates: list[dict[str, int]]) -> list[int]:
    has_leap_day = any((parts["m"], parts["d"]) == (2, 29) for parts in dates)
    year, days = 2004 - (dates[0]["m"] > 2) if has_leap_day else 2001, []
    for before, parts in zip(dates[:1] + dates, dates, strict=False):
        year += before["m"] - parts["m"] > 6
        stated = parts.get("y", year)
        days.append(date(stated + 2000 * (stated < 100), parts["m"], parts["d"]).toordinal())
    return days
