"""The report for a terminal, a pipe or a text file."""

import io
import os
from collections.abc import Callable, Iterator
from typing import IO

from rich.cells import cell_len
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from stepprof.analysis.findings.finding import Finding
from stepprof.analysis.report import Report
from stepprof.analysis.units import counted
from stepprof.render import phrases
from stepprof.render.account import DEFAULT_TOP, AccountTable, account_tables
from stepprof.render.phrases import OpTable, plain
from stepprof.render.tables import align, column_widths

WIDTH, MAX_WIDTH = 80, 100
MAX_FINDINGS = 6
MAX_NAME = 22
MAX_OPS = {"Suspect ops": 8, "Only in the slow step": 3, "Costliest ops": 3}
NUMERIC = ("calls", "ms", "bytes")
OP_COLUMNS = ("op", "kind", "device", *NUMERIC, "site")
_ASCII = str.maketrans(dict(zip(phrases.BARS + "µ×…", "_.-:=+*#ux~", strict=True)))


def make_console(file: IO[str]) -> Console:
    console = Console(file=file, highlight=False, markup=False, emoji=False, force_jupyter=False)
    console.width = min(console.width, MAX_WIDTH) if console.is_terminal else WIDTH
    return console


def print_report(report: Report, file: IO[str]) -> None:
    file.write(render_for(file, lambda console: _draw(report, console)))
    file.flush()


def render_for(file: IO[str], draw: Callable[[Console], None]) -> str:
    """What `draw` prints, without trailing spaces and in characters that the file can take."""
    console = make_console(file)
    with console.capture() as captured:
        draw(console)
    text = "".join(line.rstrip() + "\n" for line in captured.get().splitlines())
    if console.encoding.startswith("utf"):
        return text
    return text.translate(_ASCII).encode(console.encoding, "replace").decode(console.encoding)


def to_text(report: Report) -> str:
    buffer = io.StringIO()
    print_report(report, buffer)
    return buffer.getvalue()


def _draw(report: Report, console: Console) -> None:
    console.print(Text(phrases.headline(report), style="bold"))
    if report.steps.count > 1:
        console.print(Text.assemble("step time  ", (phrases.sparkline(report, 60), "cyan")))
    clear = phrases.all_clear(report)
    if clear is not None:
        console.print(Text(f"\n{clear}", style="green"))
    for number, finding in enumerate(report.findings[:MAX_FINDINGS], 1):
        console.print()
        _draw_finding(number, finding, report, console)
    if len(report.findings) > MAX_FINDINGS:
        more = counted(len(report.findings) - MAX_FINDINGS, "smaller finding")
        console.print(f"\nLeft out: {more}. `stepprof report --json` lists all.")
    accounts = account_tables(report, report.top or DEFAULT_TOP)
    for account in accounts:
        console.print()
        console.print(*_account_table(account, console.width), sep="\n")
    # The costliest ops come last, as they say less than the suspects or the lines do.
    has_better = (report.suspects or report.recording.kind == "recording") and not report.top
    for table in phrases.op_tables(report):
        if table.ops is not report.costliest_ops or not has_better:
            console.print()
            console.print(*_op_table(table, console.width), sep="\n")
    console.print()
    for line in filter(None, [*phrases.facts(report), phrases.not_checked(report)]):
        console.print(Text(plain(line), style="dim"))
    if report.recording.kind == "recording":
        source = report.recording.source
        source = os.path.relpath(source) if source.startswith(os.getcwd() + os.sep) else source
        console.print(Text(plain(f"Recording: {source}"), style="dim"))


def _draw_finding(number: int, finding: Finding, report: Report, console: Console) -> None:
    heading = Table.grid(expand=True, padding=(0, 2))
    heading.add_column(ratio=1)
    heading.add_column(justify="right", no_wrap=True)
    heading.add_row(
        Text(f"{number}. {phrases.title(finding, report)}", style="bold"),
        Text(
            phrases.saving(finding, report), style="green" if finding.is_mere_wait else "bold red"
        ),
    )
    console.print(heading)
    lines = []
    if finding.site is not None:
        where = (plain(phrases.location(finding.site)), "cyan")
        lines.append(Text.assemble(where, "   ", plain(finding.site.source)))
    if finding.library_site is not None:
        lines.append(Text(plain(f"inside {phrases.location(finding.library_site)}"), style="dim"))
    lines += [Text(plain(finding.evidence)), Text.assemble(("Fix: ", "green"), plain(finding.fix))]
    for line in lines:
        console.print(Padding(line, (0, 0, 0, 3)))


def _shorten(name: str, width: int = MAX_NAME) -> str:
    return name if len(name) <= width else "…" + name[1 - width :]


def _account_table(table: AccountTable, width: int) -> Iterator[Text]:
    """The first column gives way where the whole would not fit, and loses its beginning."""
    rows = [[plain(cell) for cell in row] for row in table.rows]
    widths = column_widths(rows)
    widths[0] = min(widths[0], max(width - sum(each + 2 for each in widths[1:]), MAX_NAME))
    for number, (name, *cells) in enumerate(rows):
        line = align([_shorten(name, widths[0]), *cells], widths, table.figures, gap=2)
        yield Text(line, style="" if number else "bold")


def _op_table(ops: OpTable, width: int) -> Iterator[Text]:
    """Where a row would not fit, its site goes on the next line, so that nothing is cut."""
    shown = ops.ops[: MAX_OPS[ops.title]]
    rows = [{name: plain(cell) for name, cell in phrases.op_cells(op).items()} for op in shown]
    for row in rows:
        row["site"] = row["site"] or _shorten(row["module"].strip("# "))
        row["kind"] = "" if row["kind"] == "op" else row["kind"]
    names = [name for name in OP_COLUMNS if any(row[name] for row in rows)]
    heading = {name: name + ops.per * (name in ("calls", "ms")) for name in names}
    heading["op"] = ops.title
    widths = {name: max(cell_len(row[name]) for row in (heading, *rows)) for name in names}
    site_width = widths.pop("site", 0)
    room = max(width - sum(each + 1 for name, each in widths.items() if name != "op"), MAX_NAME)
    widths["op"] = min(widths["op"], room)
    indent = sum(each + 1 for each in widths.values())
    beside = indent + site_width <= width

    def write(row: dict[str, str]) -> Text:
        cells = [row[name] for name in widths] + [row.get("site", "")] * beside
        right = [column for column, name in enumerate(widths) if name in NUMERIC]
        return Text(align(cells, [*widths.values(), 0], right, gap=1))

    yield Text(write(heading).plain, style="bold")
    for row in rows:
        if cell_len(row["op"]) > room:
            yield Text(row["op"])
            row["op"] = ""
        yield write(row)
        if row["site"] and not beside:
            yield Text(f"  at {row['site']}", style="dim")
        if made := row["made at"] and f"from {row['made at']}":
            yield Text(" " * (indent if beside and indent + cell_len(made) <= width else 2) + made)
    if len(ops.ops) > len(shown) and ops.title == "Suspect ops":
        yield Text(f"and {len(ops.ops) - len(shown)} more", style="dim")
