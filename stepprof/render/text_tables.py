"""Draws the tables of a report for a terminal."""

from collections.abc import Iterator

from rich.cells import cell_len
from rich.text import Text

from stepprof.analysis.sections.table import Cell, Form, Role, Table
from stepprof.render.phrases import plain
from stepprof.render.prose import clip, flow, keep_end
from stepprof.render.tables import align, column_widths, numeric_columns, row_texts

MIN_NAME = 22  # Other columns give way before the names are cut shorter than this.
GAP = 2


def draw_table(table: Table, width: int, with_details: bool = False) -> list[Text]:
    """The title stands where the first column's heading would, if there is room for it."""
    draw = _draw_list if table.form is Form.LIST else _draw_breakdown
    lines = list(draw(table, width, with_details))
    if table.left_out:
        lines.append(Text(f"and {table.left_out} more", "dim"))
    return lines + (flow(table.caption, width, "dim") if table.caption else [])


def _draw_breakdown(table: Table, width: int, with_details: bool) -> Iterator[Text]:
    """If the rows are too wide, the names lose their beginnings."""
    table = _narrow(table.without(table.find_columns(Role.ASIDE)), width)
    heading, *rows = _plain_rows(table)
    widths = _fit_widths([heading, *rows], width)
    yield from _draw_heading(table, heading, widths)
    for name, *cells in rows:
        yield Text(align([keep_end(name, widths[0]), *cells], widths, numeric_columns(table), GAP))


def _draw_list(table: Table, width: int, with_details: bool) -> Iterator[Text]:
    """If the rows are too wide, long names and the sites get lines of their own."""
    site = max(table.find_columns(Role.SITE), default=None)
    origins, asides = table.find_columns(Role.ORIGIN), table.find_columns(Role.ASIDE)
    aligned = _narrow(table.without([site, *origins, *asides]), width)
    heading, *rows = _plain_rows(aligned)
    widths = _fit_widths([heading, *rows], width)
    indent = sum(widths) + GAP * len(widths)

    cells_by_row = [row.cells for _, row in table.walk()]
    site_heading = "" if site is None else plain(table.columns[site].heading)
    sites = ["" if site is None else _name_site(cells[site]) for cells in cells_by_row]
    sites_fit = indent + max(map(cell_len, [site_heading, *sites])) <= width

    yield from _draw_heading(
        aligned, [*heading, site_heading] if sites_fit else heading, [*widths, 0]
    )
    for (name, *texts), site_text, cells in zip(rows, sites, cells_by_row, strict=True):
        if cell_len(name) > widths[0] and (with_details or cell_len(name) <= width):
            yield from flow(name, width)
            name = ""
        texts = [clip(Text(name), widths[0]).plain, *texts, site_text if sites_fit else ""]
        yield Text(align(texts, [*widths, 0], numeric_columns(aligned), GAP))
        places = [f"at {site_text}"] if site_text and not sites_fit else []
        places += [f"from {cells[at].text}" for at in origins if cells[at].text]
        details = [cells[at].text for at in reversed(asides) if with_details and cells[at].text]
        fits_together = cell_len(", ".join(places + details)) + 2 <= width
        for group in filter(None, [places + details] if fits_together else [places, details]):
            yield from flow(", ".join(group), width, "dim", indent=2)


def _draw_heading(table: Table, heading: list[str], widths: list[int]) -> Iterator[Text]:
    title, *others = heading
    if cell_len(title) > widths[0]:
        yield Text(title, "bold")
        title = ""
    if line := align([title, *others], widths, numeric_columns(table), GAP):
        yield Text(line, "bold")


def _narrow(table: Table, width: int) -> Table:
    """Drop columns until the others fit, so that no figure is cut. Words go before figures."""
    while len(table.columns) > 1:
        _, *rows = heading_and_rows = _plain_rows(table)
        names = min(max(cell_len(row[0]) for row in rows), MIN_NAME)
        if names + sum(each + GAP for each in column_widths(heading_and_rows)[1:]) <= width:
            break
        table = table.without([max(table.find_columns(Role.TEXT), default=len(table.columns) - 1)])
    return table


def _fit_widths(rows: list[list[str]], width: int) -> list[int]:
    first, *others = column_widths(rows)
    return [min(first, width - sum(each + GAP for each in others)), *others]


def _plain_rows(table: Table) -> list[list[str]]:
    heading = [table.title, *(column.heading for column in table.columns[1:])]
    return [[plain(text) for text in row] for row in (heading, *row_texts(table))]


def _name_site(cell: Cell) -> str:
    """A line is never cut. A name that stands in for an unknown line may be."""
    return plain(keep_end(cell.text, MIN_NAME) if cell.frame is None else cell.text)
