"""Draws the tables of a report for a terminal."""

from collections.abc import Iterator

from rich.cells import cell_len
from rich.text import Text

from stepprof.analysis.sections.table import Cell, Form, Role, Table
from stepprof.render.phrases import plain
from stepprof.render.tables import align, column_widths, numeric_columns, row_texts

MAX_NAME = 22  # A name is never cut shorter than this.


def draw_table(table: Table, width: int) -> Iterator[Text]:
    """The title stands where the first column's heading would."""
    draw = _draw_list if table.form is Form.LIST else _draw_breakdown
    yield from draw(table.without(table.find_columns(Role.ASIDE)), width)
    if table.left_out:
        yield Text(f"and {table.left_out} more", style="dim")


def _draw_breakdown(table: Table, width: int) -> Iterator[Text]:
    """If the rows are too wide, the names lose their beginnings."""
    rows = _plain_rows(table)
    widths = column_widths(rows)
    widths[0] = min(widths[0], _room_for_names(widths, width, gap=2))
    for number, (name, *cells) in enumerate(rows):
        line = align([_shorten(name, widths[0]), *cells], widths, numeric_columns(table), gap=2)
        yield Text(line, style="" if number else "bold")


def _draw_list(table: Table, width: int) -> Iterator[Text]:
    """If the rows are too wide, long names and the sites get lines of their own."""
    site = max(table.find_columns(Role.SITE), default=None)
    origins = table.find_columns(Role.ORIGIN)
    aligned = table.without([site, *origins])
    heading, *rows = _plain_rows(aligned)
    widths = column_widths([heading, *rows])
    name_room = _room_for_names(widths, width, gap=1)
    widths[0] = min(widths[0], name_room)
    indent = sum(widths) + len(widths)

    cells_by_row = [row.cells for _, row in table.walk()]
    site_heading = "" if site is None else plain(table.columns[site].heading)
    sites = ["" if site is None else _name_site(cells[site]) for cells in cells_by_row]
    sites_fit = indent + max(map(cell_len, [site_heading, *sites])) <= width

    def write(texts: list[str], site_text: str) -> str:
        cells = [*texts, site_text] if sites_fit else texts
        return align(cells, [*widths, 0], numeric_columns(aligned), gap=1)

    yield Text(write(heading, site_heading), style="bold")
    for texts, site_text, cells in zip(rows, sites, cells_by_row, strict=True):
        if cell_len(texts[0]) > name_room:
            yield Text(texts[0])
            texts[0] = ""
        yield Text(write(texts, site_text))
        if site_text and not sites_fit:
            yield Text(f"  at {site_text}", style="dim")
        for origin in (plain(f"from {cells[at].text}") for at in origins if cells[at].text):
            fits_under_site = sites_fit and indent + cell_len(origin) <= width
            yield Text(" " * (indent if fits_under_site else 2) + origin)


def _plain_rows(table: Table) -> list[list[str]]:
    heading = [table.title, *(column.heading for column in table.columns[1:])]
    return [[plain(text) for text in row] for row in (heading, *row_texts(table))]


def _room_for_names(widths: list[int], width: int, gap: int) -> int:
    return max(width - sum(each + gap for each in widths[1:]), MAX_NAME)


def _name_site(cell: Cell) -> str:
    """A line is never cut. A name that stands in for an unknown line may be."""
    return plain(_shorten(cell.text, MAX_NAME) if cell.frame is None else cell.text)


def _shorten(name: str, width: int) -> str:
    return name if len(name) <= width else "…" + name[1 - width :]
