"""The three lists of ops, which share one layout."""

from dataclasses import replace
from functools import partial

from stepprof.analysis.figures import Figures
from stepprof.analysis.figures.suspects import Suspect
from stepprof.analysis.sections.section import Room, Section, Size
from stepprof.analysis.sections.table import Cell, Column, Form, Role, Row, Table, site_cell
from stepprof.analysis.units import size, whole

SUSPECTS_ON_SCREEN, OPS_ON_SCREEN, OPS_IN_DOCUMENT, OPS_ON_PAGE = 8, 3, 25, 300
KIND_NAMES = {
    "host_sync": "host sync",
    "device_copy": "blocking copy",
    "cpu_op": "op on the CPU",
    "allocator": "allocation",
}


def suspects_section(figures: Figures) -> Section:
    return Section("suspects", figures.suspects, partial(_suspect_tables, figures))


def costliest_ops_section(figures: Figures) -> Section:
    return Section("costliest_ops", figures.costliest_ops, partial(_costliest_tables, figures))


def slow_step_ops_section(figures: Figures) -> Section:
    return Section("slow_step_ops", figures.slow_step_ops, partial(_slow_step_tables, figures))


def _suspect_tables(figures: Figures, room: Room) -> list[Table]:
    ops, count = figures.suspects, room.choose(SUSPECTS_ON_SCREEN, OPS_IN_DOCUMENT, OPS_ON_PAGE)
    is_per_step = figures.steps.count > 0
    if room.size is Size.DOCUMENT:
        ops = ops[:count]
    return [_op_table("Suspect ops", ops, is_per_step, room).cut(count)]


def _costliest_tables(figures: Figures, room: Room) -> list[Table]:
    # Suspects and a recording's lines say more, so a screen shows these only if it has neither.
    if room.size is Size.SCREEN and not room.top and (figures.suspects or figures.is_live):
        return []
    table = _op_table("Costliest ops", _largest(figures.costliest_ops, room), True, room)
    return [replace(table, is_minor=True)]


def _slow_step_tables(figures: Figures, room: Room) -> list[Table]:
    return [_op_table("Only in the slow step", _largest(figures.slow_step_ops, room), False, room)]


def _largest(ops: list[Suspect], room: Room) -> list[Suspect]:
    return ops[: room.choose(OPS_ON_SCREEN, OPS_IN_DOCUMENT, OPS_ON_PAGE)]


def _op_table(title: str, ops: list[Suspect], is_per_step: bool, room: Room) -> Table:
    per = "/step" if is_per_step else ""
    columns = [
        Column("op"),
        Column("kind"),
        Column("device"),
        Column(f"calls{per}", Role.NUMBER),
        Column(f"ms{per}", Role.NUMBER),
        Column("bytes" if room.size is Size.SCREEN else f"bytes{per}", Role.NUMBER),
        Column("shapes", Role.ASIDE),
        Column("module", Role.ASIDE),
        Column("site", Role.SITE),
        Column("made at", Role.ORIGIN),
    ]
    return Table(title, columns, [_op_row(op, room) for op in ops], Form.LIST)


def _op_row(op: Suspect, room: Room) -> Row:
    site = site_cell(op.site)
    if op.site is None and room.size is Size.SCREEN:
        site = Cell(op.module.strip("# "))  # A screen has no column for the module.
    return Row(
        [
            Cell(op.op),
            Cell(_name_kind(op.kind, room)),
            Cell(op.device),
            Cell(whole(op.calls_per_step), op.calls_per_step),
            Cell(_milliseconds(op.seconds_per_step), op.seconds_per_step),
            Cell(size(op.bytes_per_step) if op.bytes_per_step else "", op.bytes_per_step),
            Cell(op.shapes),
            Cell(op.module),
            site,
            site_cell(None if op.origin == op.site else op.origin),
        ]
    )


def _name_kind(kind: str, room: Room) -> str:
    """Text spells it as the JSON does, and the page in words."""
    if room.size is Size.PAGE:
        return KIND_NAMES.get(kind, "")
    return "" if kind == "op" and room.size is Size.SCREEN else kind


def _milliseconds(seconds: float | None) -> str:
    if seconds is None:
        return ""
    milliseconds = seconds * 1e3
    return f"{milliseconds:,.2f}" if milliseconds < 10 else f"{milliseconds:,.0f}"
