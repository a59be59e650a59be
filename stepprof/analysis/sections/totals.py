"""A trace's CUDA calls, copies and ops by name, for the page."""

from collections.abc import Iterator
from functools import partial

from stepprof.analysis.figures import Figures
from stepprof.analysis.sections.section import Room, Section, Size
from stepprof.analysis.sections.table import Cell, Column, Form, Role, Row, Table
from stepprof.analysis.units import duration, number
from stepprof.recording.model import Total

MAX_ROWS = 50
TITLES = {"cuda_call": "CUDA calls", "copy": "Copies", "op": "Ops"}
COLUMNS = (
    Column("name"),
    Column("calls", Role.NUMBER),
    Column("time", Role.NUMBER, needs_heading=False),
)


def totals_section(figures: Figures) -> Section:
    return Section(None, tables=partial(_tables, figures))


def _tables(figures: Figures, room: Room) -> Iterator[Table]:
    if room.size is not Size.PAGE:
        return
    timeline, shown = figures.timeline, MAX_ROWS
    for kind, title in TITLES.items():
        totals = timeline.totals.get(kind, {})
        ranked = sorted(totals.items(), key=lambda each: (-(each[1].seconds or 0), -each[1].calls))
        count = number(len(totals))
        yield Table(
            title,
            COLUMNS,
            [_row(name, total) for name, total in ranked[:shown]],
            Form.LIST,
            is_minor=True,
            subtitle=f"the largest {shown} of {count}" if len(totals) > shown else count,
            anchor="totals",
            folded_under="Totals of the whole source",
        )


def _row(name: str, total: Total) -> Row:
    time = "" if total.seconds is None else duration(total.seconds)
    return Row([Cell(name), Cell(number(total.calls), total.calls), Cell(time, total.seconds)])
