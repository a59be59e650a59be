"""A section that uses every form of table and every role of column, with hostile text."""

from dataclasses import dataclass

import numpy as np

from stepprof.analysis.findings.finding import Finding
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
    )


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
