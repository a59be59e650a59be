"""A trace's kernels, CUDA calls, copies and ops by name."""

from collections.abc import Iterator
from functools import partial

from stepprof.analysis.figures import Figures
from stepprof.analysis.sections.section import Room, Section, Size
from stepprof.analysis.sections.table import Cell, Column, Form, Role, Row, Side, Table
from stepprof.analysis.units import duration, number
from stepprof.recording.model import Total

MAX_ROWS = 50
TITLES = {"kernel": "Kernels", "cuda_call": "CUDA calls", "copy": "Copies", "op": "Ops"}
COLUMNS = (
    Column("name"),
    Column("calls", Role.NUMBER),
    Column("time", Role.NUMBER, needs_heading=False),
)


def totals_section(figures: Figures) -> Section:
    return Section(None, tables=partial(_tables, figures))


def _tables(figures: Figures, room: Room) -> Iterator[Table]:
    timeline, shown = figures.timeline, room.choose(screen=5, document=10, page=MAX_ROWS)
    for kind, title in TITLES.items():
        # Text has room only for the kernels, which are all that a trace says of the device's work.
        if room.size is not Size.PAGE and kind != "kernel":
            continue
        totals = timeline.totals.get(kind, {})
        ranked = sorted(totals.items(), key=lambda each: (-(each[1].seconds or 0), -each[1].calls))
        count = number(len(totals))
        is_on_page = room.size is Size.PAGE
        yield Table(
            title if is_on_page else f"Largest of {count} kernels, in the whole source",
            COLUMNS,
            [_row(name, total) for name, total in ranked[:shown]],
            Form.LIST,
            is_minor=True,
            side=Side.DEVICE if figures.bound_by else None,
            subtitle=f"the largest {shown} of {count}" if len(totals) > shown else count,
            anchor="totals",
            folded_under="Totals of the whole source",
        )


def _row(name: str, total: Total) -> Row:
    time = "" if total.seconds is None else duration(total.seconds)
    return Row([Cell(name), Cell(number(total.calls), total.calls), Cell(time, total.seconds)])
