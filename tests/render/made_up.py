"""A section that uses every form of table and every role of column, with hostile text."""

from dataclasses import dataclass

import numpy as np

from stepprof.analysis.findings.finding import Finding
from stepprof.analysis.sections.plot import (
    AreaPlot,
    Axis,
    Level,
    Point,
    ScatterPlot,
    Series,
    StepPlot,
    Unit,
)
from stepprof.analysis.sections.section import Section
from stepprof.analysis.sections.table import (
    Cell,
    Column,
    Form,
    Role,
    Row,
    Table,
    share_cell,
    site_cell,
)
from stepprof.recording.frames import Frame

HOSTILE = "<i>a|b</i>\x1b[2J"
SITE = Frame("cook.py", 7, "stir", source=f"stir({HOSTILE})")
ORIGIN = Frame("cook.py", 3, "fill", source="fill(jar)")


@dataclass
class Jar:
    name: str
    site: Frame
    count: np.int64


def pantry_section(figures):
    jar = Jar(HOSTILE, SITE, np.int64(figures.steps.count))
    findings = [
        Finding("every_step", cause, [], lost_s, HOSTILE, "clean it.")
        for cause, lost_s in (("dust", 1.0), ("mould", 12.0))
    ]
    return Section(
        "pantry",
        {"jars": [jar]},
        lambda room: [shelves(), rooms(), jars(jar), Table("Crumbs", [Column("crumb")], [])],
        findings,
        opening=[f"Opening {HOSTILE}"],
        notes=[f"Note {HOSTILE}"],
        plots=lambda: plots(len(figures.timeline)),
    )


def plots(steps):
    weight, time = Axis("weight", Unit.BYTES), Axis("time", Unit.SECONDS)
    sugar = np.full(50_000, 1e9)
    sugar[30_001] = 6e9  # Thinning must keep this peak.
    yield ScatterPlot(
        title="Cooks",
        x=time._replace(is_logarithmic=True),
        y=Axis("rate", Unit.FLOPS_PER_S),
        points=[
            Point(HOSTILE, 0.02, 90e12, "quick"),
            Point("apprentice", 0.3, 12e12, "slow"),
            Point("absent", 0, np.nan),
        ],
        limits=[Level(f"stove {HOSTILE}", 312e12)],
        anchor="cooks",
    )
    yield AreaPlot(
        title="Cake",
        x=time,
        y=weight,
        positions=np.linspace(0, 0.1, 50_000),
        series=[Series("flour", np.full(50_000, 2e9)), Series(HOSTILE, sugar)],
        marks=[Level("oven", 0.04)],
        anchor="cake",
    )
    stock = Series("stock", np.arange(steps) * 1e6)
    yield StepPlot(
        title="Stock", y=weight, series=[stock], limits=[Level("full", 1e9)], anchor="stock"
    )
    yield ScatterPlot(title="Mice", x=time, y=weight, points=[])


def shelves():
    part = Row([Cell(HOSTILE), Cell("1 kg", 1), share_cell(0.25)])
    return Table(
        f"Shelves {HOSTILE}",
        [Column("shelf"), Column("weight", Role.NUMBER), Column("share", Role.SHARE)],
        [Row([Cell("top"), Cell("3 kg", 3), share_cell(0.75)], [part])],
        anchor="shelves",
    )


def rooms():
    part = Row([Cell(f"in {HOSTILE}"), Cell("2", 2)])
    row = Row([Cell("cellar"), Cell("5", 5)], [part], is_open=False)
    columns = [Column("room"), Column("doors", Role.NUMBER)]
    return Table("Rooms", columns, [row], Form.TREE, anchor="rooms")


def jars(jar):
    columns = [
        Column("jar"),
        Column("colour of lid"),
        Column(f"n {HOSTILE}", Role.NUMBER),
        Column("label", Role.ASIDE),
        Column("site", Role.SITE),
        Column("filled at", Role.ORIGIN),
    ]
    count, label = Cell(str(jar.count), jar.count), Cell(f"on {HOSTILE}")
    row = Row([Cell(jar.name), Cell(""), count, label, site_cell(jar.site), site_cell(ORIGIN)])
    return Table("Jars", columns, [row, row], Form.LIST, anchor="jars").cut(1)
