"""The page of one report."""

import html
import os
from typing import Any

from stepprof.analysis.findings.registry import cause_title
from stepprof.analysis.report import Report
from stepprof.render import phrases
from stepprof.render.html import series
from stepprof.render.html.cards import sort_into_cards
from stepprof.render.html.evidence import describe_steps
from stepprof.render.html.flame import flame_graphs
from stepprof.render.html.page import render_page
from stepprof.render.html.plots import describe_plot
from stepprof.render.marked_steps import NORMAL, MarkedRanks

COLOURS = 8  # --c0 to --c7 in page.css
NOTEBOOK_HEIGHT = 760


def to_html(report: Report) -> str:
    timeline = report.timeline
    colours = _choose_colours(report)
    ranks, cards = MarkedRanks(report), sort_into_cards(report)
    data = _gather_data(report, ranks, colours) if len(timeline) else {}
    plots = [describe_plot(each, ranks.shown.positions) for each in cards.plots]
    return render_page(
        "report.html",
        ["steps", "evidence", "phases", "plots", "flame", "ranks", "report"],
        {**data, "plots": plots},
        report=report,
        timeline=timeline,
        name=name_source(report.recording.source),
        drawn=data,
        colours=colours,
        cards=cards,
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


def _gather_data(report: Report, ranks: MarkedRanks, colours: list[str]) -> dict[str, Any]:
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
        "flames": flame_graphs(ranks),
        "heat": series.heat_map(ranks),
    }
