"""The page of a comparison."""

from collections.abc import Sequence
from typing import Any

from stepprof.analysis.comparison import Comparison
from stepprof.analysis.comparison.cost import Cost, measure_cost
from stepprof.analysis.report import Report
from stepprof.render import comparison as words
from stepprof.render.html.page import render_page
from stepprof.render.html.report import name_source
from stepprof.render.html.series import thin_rows
from stepprof.render.marked_steps import MarkedSteps

MAX_POINTS = 200_000  # of all runs together


def comparison_to_html(
    comparison: Comparison, before: Sequence[Report], after: Sequence[Report]
) -> str:
    most = max(MAX_POINTS // (len(before) + len(after)), 1000)
    runs = [
        _plot_run(side, report, cost, most)
        for side, reports in (("before", before), ("after", after))
        for report in reports
        if (cost := measure_cost(report))
    ]
    return render_page(
        "comparison.html",
        ["comparison"],
        {"runs": runs},
        comparison=comparison,
        words=words,
        name=" and ".join(name_source(side[0].recording.source) for side in (before, after)),
        has_runs=bool(runs),
    )


def _plot_run(side: str, report: Report, cost: Cost, most: int) -> dict[str, Any]:
    """The steps that the verdict counts, on the clock that it times them by."""
    steps = MarkedSteps(report, report.timeline)
    rows = thin_rows(cost.seconds, steps.slow[cost.kept], most)
    x = steps.positions[cost.kept][rows] - steps.positions[0]
    return {"side": side, "x": x, "seconds": cost.seconds[rows]}
