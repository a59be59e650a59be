"""Where the process's life went, and what a long start-up did."""

from collections.abc import Iterator
from functools import partial

from stepprof.analysis.figures import Figures
from stepprof.analysis.figures.wall import Wall
from stepprof.analysis.sections.section import Room, Section, Size
from stepprof.analysis.sections.table import Cell, Column, Role, Row, Table, share_cell
from stepprof.analysis.units import duration, place

LONG_START_UP_S, LONG_START_UP_SHARE = 10.0, 0.1
MIN_LINE_SHARE = 0.2
MAX_LINES = 5
COLUMNS = (Column("part"), Column("time", Role.NUMBER), Column("share", Role.SHARE))


def wall_section(figures: Figures) -> Section:
    wall = figures.wall
    return Section("wall", wall, partial(_tables, wall), notes=list(_describe_start_up(wall)))


def _parts(wall: Wall) -> dict[str, float]:
    parts = {
        "start-up": wall.start_up_s,
        "warm-up and compilation": wall.warm_up_s,
        "training": wall.training_s,
        "evaluation": wall.evaluation_s,
        "checkpoints": wall.checkpoint_s,
        "other stalls": wall.stalls_s,
    }
    return {name: seconds for name, seconds in parts.items() if seconds}


def _describe_start_up(wall: Wall) -> Iterator[str]:
    seconds = wall.start_up_s or 0
    if seconds < max(LONG_START_UP_S, LONG_START_UP_SHARE * sum(_parts(wall).values())):
        return
    lines = [each for each in wall.start_up_lines if each.seconds >= MIN_LINE_SHARE * seconds]
    named = " and ".join(f"{duration(each.seconds)} at {place(each.site)}" for each in lines[:2])
    yield f"Start-up took {duration(seconds)}" + (f", with {named}." if named else ".")


def _tables(wall: Wall, room: Room) -> Iterator[Table]:
    parts = _parts(wall)
    if room.size is Size.SCREEN or wall.start_up_s is None:
        return

    def cells(name: Cell, seconds: float) -> list[Cell]:
        return [name, Cell(duration(seconds), seconds), share_cell(seconds / sum(parts.values()))]

    lines = [
        Row(cells(Cell(place(each.site), frame=each.site), each.seconds))
        for each in wall.start_up_lines[:MAX_LINES]
    ]
    rest_s = wall.start_up_s - sum(each.seconds for each in wall.start_up_lines[:MAX_LINES])
    if lines:
        lines.append(Row(cells(Cell("importing the framework, and the rest"), max(rest_s, 0))))
    rows = [Row(cells(Cell(n), s), lines if n == "start-up" else []) for n, s in parts.items()]
    yield Table("The process's life", COLUMNS, rows, is_minor=True, anchor="wall")
