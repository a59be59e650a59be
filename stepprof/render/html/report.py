"""The page of one report."""

import html
import os
from typing import Any

from stepprof.analysis.findings.registry import cause_title
from stepprof.analysis.report import Report
from stepprof.analysis.sections.suspects import Suspect
from stepprof.recording.model import Timeline
from stepprof.render import phrases
from stepprof.render.html import series
from stepprof.render.html.account import describe_account
from stepprof.render.html.evidence import describe_steps
from stepprof.render.html.flame import flame_graphs
from stepprof.render.html.page import render_page
from stepprof.render.html.steps import NORMAL, Ranks

COLOURS = 8  # --c0 to --c7 in page.css
MAX_OPS = 300
MAX_TOTALS = 50
NOTEBOOK_HEIGHT = 760
TOTALS = {"kernel": "Kernels", "cuda_call": "CUDA calls", "copy": "Copies", "op": "Ops"}


def to_html(report: Report) -> str:
    timeline = report.timeline
    colours = _choose_colours(report)
    data = _gather_data(report, colours) if len(timeline) else {}
    return render_page(
        "report.html",
        ["steps", "evidence", "phases", "flame", "ranks", "report"],
        data,
        report=report,
        timeline=timeline,
        name=name_source(report.recording.source),
        drawn=data,
        colours=colours,
        account=describe_account(report),
        op_tables=[_tabulate_ops(table) for table in phrases.op_tables(report)],
        totals=_list_totals(timeline),
    )


def to_notebook_html(report: Report) -> str:
    """The sandbox keeps the page's styles, ids and scripts away from the notebook's own."""
    style = f"width:100%;height:{NOTEBOOK_HEIGHT}px;border:0;resize:vertical"
    page = html.escape(to_html(report))
    return (
        f'<iframe title="stepprof report" sandbox="allow-scripts" style="{style}" '
        f'srcdoc="{page}"></iframe>'
    )


def name_source(source: str) -> str:
    return os.path.basename(os.path.normpath(source)) if source else "step times"


def _choose_colours(report: Report) -> list[str]:
    """For each finding. Those with one cause share a colour."""
    causes = list(dict.fromkeys(each.cause for each in report.findings))
    return [f"c{causes.index(each.cause) % COLOURS}" for each in report.findings]


def _gather_data(report: Report, colours: list[str]) -> dict[str, Any]:
    ranks = Ranks(report)
    steps = ranks.shown
    rows = series.thin_rows(steps.seconds, steps.marks != NORMAL, series.MAX_POINTS)
    findings = []
    for finding, colour in zip(report.findings, colours, strict=True):
        begins = steps.find_rows(finding.steps[:1] if finding.pattern in ("shift", "drift") else [])
        findings.append(
            {
                "title": phrases.title(finding, report),
                "cause": cause_title(finding.cause),
                "colour": colour,
                "spiky": finding.is_spike,
                "begins": int(steps.positions[begins[0]]) if len(begins) else None,
                "rank": finding.rank,
                "evidence": phrases.plain(finding.evidence),
            }
        )
    return {
        "normal": report.steps.normal_s,
        "rank": steps.timeline.rank,
        "findings": findings,
        "steps": series.step_times(steps, rows),
        "thinned": len(rows) < len(steps.seconds),
        "evidence": describe_steps(ranks),
        "phases": series.phase_means(steps),
        "memory": series.memory_peaks(steps),
        "flames": flame_graphs(ranks),
        "heat": series.heat_map(ranks),
    }


def _tabulate_ops(table: phrases.OpTable) -> dict[str, Any]:
    rows = [(op, phrases.op_cells(op), _figures(op)) for op in table.ops[:MAX_OPS]]
    for _, cells, _ in rows:
        cells["kind"] = phrases.CALL_NAMES.get(cells["kind"], "")
    names = ["op", "kind", "device", "calls", "ms", "bytes", "site"]
    return {
        "title": table.title,
        "per": table.per,
        "columns": [name for name in names if any(cells[name] for _, cells, _ in rows)],
        "rows": rows,
        "left_out": len(table.ops) - len(rows),
    }


def _figures(op: Suspect) -> dict[str, float | None]:
    return {"calls": op.calls_per_step, "ms": op.seconds_per_step, "bytes": op.bytes_per_step}


def _list_totals(timeline: Timeline) -> list[dict[str, Any]]:
    tables = []
    for kind, title in TOTALS.items():
        totals = timeline.totals.get(kind, {})
        rows = sorted(totals.items(), key=lambda each: (-(each[1].seconds or 0), -each[1].calls))
        if rows:
            tables.append({"title": title, "rows": rows[:MAX_TOTALS], "count": len(rows)})
    return tables
