"""The report for a terminal, a pipe or a text file."""

import io
import os
from collections.abc import Callable
from typing import IO

from rich.console import Console
from rich.text import Text

from stepprof.analysis.report import Report
from stepprof.render.sparkline import BARS
from stepprof.render.text_report import TextReport

WIDTH, MAX_LIVE_WIDTH = 80, 100
MIN_WIDTH, MAX_WIDTH = 20, 200
_ASCII = str.maketrans(dict(zip(BARS + "µ×…", "_.-:=+*#ux~", strict=True)))


def make_console(file: IO[str]) -> Console:
    """It is as wide as `COLUMNS` says, or else as a terminal that is not too wide to read."""
    console = Console(file=file, highlight=False, markup=False, emoji=False, force_jupyter=False)
    usual = min(console.width or WIDTH, MAX_LIVE_WIDTH) if console.is_terminal else WIDTH
    console.width = _asked_width() or usual
    return console


def _asked_width() -> int | None:
    text = os.environ.get("COLUMNS", "").strip()
    columns = int(text) if text.isdecimal() and len(text) < 10 else 0
    return min(max(columns, MIN_WIDTH), MAX_WIDTH) if columns else None


def print_report(report: Report, file: IO[str], full: bool = False) -> None:
    """Without `full`, only the first screen. A report that has a `top` is always full."""

    def draw(console: Console) -> None:
        width = _asked_width() or max(min(console.width, WIDTH), MIN_WIDTH)
        lines = TextReport(report, width, is_full=full or report.top is not None).lines()
        console.print(Text("\n").join(lines), soft_wrap=True)

    file.write(render_for(file, draw))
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


def to_text(report: Report, full: bool = False) -> str:
    buffer = io.StringIO()
    print_report(report, buffer, full)
    return buffer.getvalue()
