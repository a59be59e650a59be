"""Benchmark results as text, Markdown, CSV and JSON. No name is ever cut or folded."""

import csv
import io
import json
import textwrap
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from itertools import groupby
from typing import Any

from stepprof.bench.cases import Case, format_title
from stepprof.bench.coverage import CoverageRow
from stepprof.bench.frameworks import NAMES, Framework
from stepprof.bench.models import ModelPlan, ModelRow
from stepprof.bench.ops import OpRow
from stepprof.render.tables import align, column_widths, escape, markdown_table

TEXT_WIDTH = 80


@dataclass
class Table:
    """`rows` are the data, and the rest is how a reader sees them."""

    rows: list[dict[str, Any]]
    caption: str
    header: list[str]
    frameworks: Sequence[Framework] = ()
    notes: list[str] = field(default_factory=list)
    # Each has a title, which in text gets a line of its own, and its cells.
    lines: list[tuple[str, list[str]]] = field(default_factory=list)
    footnotes: list[str] = field(default_factory=list)

    def mark(self, reason: str) -> str:
        if reason not in self.footnotes:
            self.footnotes.append(reason)
        return f"[{self.footnotes.index(reason) + 1}]"

    def remarks(self) -> list[str]:
        return [f"[{n}] {reason}" for n, reason in enumerate(self.footnotes, 1)] + self.notes


def tabulate_ops(rows: Sequence[OpRow], frameworks: Sequence[Framework], notes: list[str]) -> Table:
    caption = f"{_describe(frameworks)}. Medians ± half the interquartile range."
    header = ["Device", "Framework", "Kernel", "GB/s", "End to end"]
    if len(frameworks) > 1:
        caption += " Speed is PyTorch's end-to-end time over OneFlow's."
        header += ["Speed", "Outputs"]
    table = Table([asdict(row) for row in rows], caption, header, frameworks, notes)
    for row in rows:
        device = f"CPU ×{row.threads}" if row.device == "cpu" else "GPU"
        kernel = table.mark(row.kernel_note) if row.kernel_note else ""
        failure = f"failed {table.mark(row.error)}" if row.error else ""
        cells = [
            device,
            NAMES[row.framework],
            kernel or _format_spread(row.kernel_s, row.kernel_iqr_s),
            _format_number(row.bytes_per_s / 1e9) if row.bytes_per_s else "",
            failure or _format_spread(row.end_to_end_s, row.end_to_end_iqr_s),
        ]
        if row.relative_speed and row.framework == frameworks[-1].name:
            outputs = "agree" if row.outputs_agree else "shape only"
            if row.disagreement:
                outputs = f"DIFFER {table.mark(row.disagreement)}"
            cells += [f"{_format_number(row.relative_speed)}×", outputs]
        table.lines.append((format_title(row.op, row.args, row.backward), cells))
    return table


def tabulate_models(
    rows: Sequence[ModelRow], plan: ModelPlan, frameworks: Sequence[Framework], notes: list[str]
) -> Table:
    settings = next((row.settings for row in rows if row.settings), plan.settings)
    stated = ", ".join(f"{name}={value}" for name, value in settings.items())
    caption = (
        f"`{plan.function}({stated})` on {'the CPU' if plan.device == 'cpu' else 'the GPU'}, "
        f"{_describe(frameworks)}. Time a step, over {plan.steps} steps. "
        "Threads and batch are each rank's."
    )
    header = ["Ranks", "Threads", "Batch", *(NAMES[f.name] for f in frameworks)]
    if len(frameworks) > 1:
        caption += " Relative speed is PyTorch's time over OneFlow's: above 1, OneFlow is faster."
        header += ["Relative speed (95% interval)"]
    table = Table([asdict(row) for row in rows], caption, header, frameworks, notes)
    for start in range(0, len(rows), len(frameworks)):
        first, *_ = group = rows[start : start + len(frameworks)]
        cells = [f"{first.ranks} (DDP)" if first.ranks > 1 else "1"]
        cells += [str(first.threads), str(first.batch_size)]
        for row in group:
            cells += [f"failed {table.mark(row.error)}" if row.error else _format_time(row.step_s)]
        if first.relative_speed:
            interval = " to ".join(map(_format_number, first.interval or ())) or "one round"
            cells += [f"{_format_number(first.relative_speed)} ({interval})"]
        table.lines.append(("", cells))
    return table


def tabulate_cases(cases: Sequence[Case]) -> Table:
    rows = [{"op": case.op, "args": case.arguments, "backward": case.backward} for case in cases]
    return Table(rows, f"Cases: {len(cases)}.", ["Case"], lines=[("", [c.title]) for c in cases])


def tabulate_coverage(rows: Sequence[CoverageRow]) -> Table:
    caption = (
        f"{sum(bool(row.cases) for row in rows)} of the recording's {len(rows)} ops have a case."
    )
    table = Table([asdict(row) for row in rows], caption, ["Op", "Calls", "Time", "Case"])
    for row in rows:
        calls = "" if row.calls is None else f"{row.calls:,.0f}"
        names = ", ".join(dict.fromkeys(title.partition("(")[0] for title in row.cases))
        table.lines.append(("", [row.op, calls, _format_time(row.seconds), names or "none"]))
    return table


def to_text(table: Table) -> str:
    widths = column_widths([table.header, *(cells for _, cells in table.lines)])
    indent = "  " if any(title for title, _ in table.lines) else ""

    def write(cells: list[str]) -> str:
        return indent + align(cells, widths, right=(), gap=2)

    def wrap(text: str) -> str:
        return textwrap.fill(text, TEXT_WIDTH, break_long_words=False, break_on_hyphens=False)

    lines = [wrap(table.caption.replace("`", "")), "", write(table.header)]
    for title, group in groupby(table.lines, key=lambda line: line[0]):
        lines += [title] if title else []
        lines += [write(cells) for _, cells in group]
    return "\n".join([*lines, "", *map(wrap, table.remarks())]).rstrip() + "\n"


def to_markdown(table: Table) -> str:
    if any(title for title, _ in table.lines):
        rows = [["Op", *table.header], *([title, *cells] for title, cells in table.lines)]
        text = markdown_table(rows, code=[0])
    else:
        text = markdown_table([table.header, *(cells for _, cells in table.lines)])
    remarks = [f"- {escape(remark)}" for remark in table.remarks()]
    return "\n".join([table.caption, "", text, "", *remarks]).rstrip() + "\n"


def to_csv(table: Table) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(table.rows[0])
    for row in table.rows:
        values = row.values()
        writer.writerow(json.dumps(v) if isinstance(v, dict | list | tuple) else v for v in values)
    return text.getvalue()


def to_json(table: Table) -> str:
    frameworks = [asdict(framework) for framework in table.frameworks]
    document = {"schema": 1, "frameworks": frameworks, "notes": table.notes, "rows": table.rows}
    return json.dumps(document, indent=1) + "\n"


WRITERS = {".txt": to_text, ".md": to_markdown, ".csv": to_csv, ".json": to_json}


def _describe(frameworks: Sequence[Framework]) -> str:
    versions = " and ".join(f"{NAMES[f.name]} {f.version}" for f in frameworks)
    return next((f"{versions}; GPU: {f.gpu_name}" for f in frameworks if f.gpu_name), versions)


def _format_number(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def _format_time(seconds: float | None) -> str:
    if seconds is None:
        return ""
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{_format_number(seconds * scale)} {unit}"


def _format_spread(seconds: float | None, iqr_s: float | None) -> str:
    spread = f" ±{iqr_s / 2 / seconds:.0%}" if seconds and iqr_s is not None else ""
    return _format_time(seconds) + spread
