"""Chooses an output, and gives a report the methods that print it."""

import io
import json
import os
import sys
from collections.abc import Callable
from typing import IO

from stepprof.analysis.report import Report
from stepprof.errors import StepprofError
from stepprof.render.markdown import to_markdown
from stepprof.render.saving import open_output
from stepprof.render.terminal import print_report, to_text


def to_json(report: Report) -> str:
    return json.dumps(report.to_dict(), indent=2) + "\n"


def _to_html(report: Report) -> str:
    from stepprof.render.html import to_html  # only this output needs Jinja2

    return to_html(report)


RENDERERS: dict[str, Callable[[Report], str]] = {
    ".json": to_json,
    ".md": to_markdown,
    ".html": _to_html,
    ".txt": to_text,
}


def format_of(path: str | os.PathLike[str]) -> str:
    ending = os.path.splitext(path)[1].lower()
    if ending not in RENDERERS:
        raise StepprofError(f"cannot tell the format of {path}: end it in {', '.join(RENDERERS)}")
    return ending


class PrintableReport(Report):
    def print(self, file: IO[str] | None = None, *, full: bool = False) -> None:
        """Print the first screen, or with `full` every finding, table and note."""
        print_report(self, file or sys.stdout, full)

    def save(self, path: str | os.PathLike[str]) -> None:
        """The file's ending picks the format."""
        text = RENDERERS[format_of(path)](self)
        with io.TextIOWrapper(open_output(os.fspath(path), [self.recording]), "utf-8") as file:
            file.write(text)

    def __repr__(self) -> str:
        return to_text(self)

    def _repr_html_(self) -> str:
        from stepprof.render.html import to_notebook_html

        return to_notebook_html(self)
