"""Turns the plots of a report's sections into the data that assets/plots.js draws."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stepprof.analysis.sections.plot import AreaPlot, Axis, Level, Plot, ScatterPlot, StepPlot
from stepprof.recording.model import Ints
from stepprof.render.html.series import cut_into_bins
from stepprof.render.phrases import plain

MAX_POSITIONS = 4000
MAX_POINTS = 2000


def describe_plot(plot: Plot, step_positions: Ints) -> dict[str, Any]:
    shared = {"y": _describe_axis(plot.y), "limits": _describe_levels(plot.limits)}
    if isinstance(plot, StepPlot):
        return shared | _describe_steps(plot, step_positions)
    own = _describe_area(plot) if isinstance(plot, AreaPlot) else _describe_scatter(plot)
    return shared | own | {"x": _describe_axis(plot.x)}


def _describe_steps(plot: StepPlot, positions: Ints) -> dict[str, Any]:
    firsts = cut_into_bins(len(positions))
    columns = [np.asarray(each.values, float) for each in plot.series]
    return {
        "kind": "steps",
        "positions": positions[firsts],
        "names": [plain(each.name) for each in plot.series],
        "columns": [np.fmax.reduceat(column, firsts) for column in columns],
    }


def _describe_area(plot: AreaPlot) -> dict[str, Any]:
    """Of a long plot, the tallest stack of each stretch is kept, so that the peak is drawn."""
    columns = np.nan_to_num(np.array([each.values for each in plot.series], float))
    totals = columns.sum(axis=0)
    stretches = np.array_split(np.arange(len(totals)), min(len(totals), MAX_POSITIONS))
    kept = np.union1d([each[totals[each].argmax()] for each in stretches], [0, len(totals) - 1])
    return {
        "kind": "area",
        # The positions are a list, because packing would round close ones to the same number.
        "positions": np.asarray(plot.positions, float)[kept].tolist(),
        "names": [plain(each.name) for each in plot.series],
        "columns": list(columns[:, kept]),
        "marks": _describe_levels(plot.marks),
    }


def _describe_scatter(plot: ScatterPlot) -> dict[str, Any]:
    points = [
        {"name": plain(name), "x": float(x), "y": float(y), "group": plain(group)}
        for name, x, y, group in plot.points
        if _has_place(x, plot.x) and _has_place(y, plot.y)
    ]
    return {"kind": "scatter", "points": points[:MAX_POINTS]}


def _has_place(value: float, axis: Axis) -> bool:
    return bool(np.isfinite(value)) and (value > 0 or not axis.is_logarithmic)


def _describe_axis(axis: Axis) -> dict[str, Any]:
    return {"label": plain(axis.label), "unit": axis.unit.name, "isLog": axis.is_logarithmic}


def _describe_levels(levels: Sequence[Level]) -> list[dict[str, Any]]:
    return [{"name": plain(n), "value": float(value)} for n, value in levels if np.isfinite(value)]
