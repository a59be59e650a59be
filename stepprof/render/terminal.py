"""The report for a terminal, a pipe or a text file."""

import io
import os
from collections.abc import Callable
from typing import IO

from rich.console import Console
from rich.padding import Padding
from rich.table import Table as RichTable
from rich.text import Text

from stepprof.analysis.findings.finding import Finding
from stepprof.analysis.report import Report
from stepprof.analysis.sections.section import Size
from stepprof.analysis.units import counted
from stepprof.render import phrases
from stepprof.render.phrases import plain
from stepprof.render.text_tables import draw_table

WIDTH, MAX_WIDTH = 80, 100
MAX_FINDINGS = 6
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
    for sentence in phrases.opening(report):
        console.print(Text(plain(sentence)))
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
    for table in report.tables(Size.SCREEN):
        console.print()
        console.print(*draw_table(table, console.width), sep="\n")
    console.print()
    for note in phrases.notes(report):
        console.print(Text(plain(note), style="dim"))
    if report.is_live:
        source = report.recording.source
        source = os.path.relpath(source) if source.startswith(os.getcwd() + os.sep) else source
        console.print(Text(plain(f"Recording: {source}"), style="dim"))


def _draw_finding(number: int, finding: Finding, report: Report, console: Console) -> None:
    heading = RichTable.grid(expand=True, padding=(0, 2))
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
