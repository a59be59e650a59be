"""The page's section on a normal step: its lines, a tree of its modules, and the workers' lines."""

from typing import Any

from stepprof.analysis.report import Report
from stepprof.analysis.sections.modules import ModuleRow, children_of, fold_repeats
from stepprof.render.account import line_table, module_cells, module_columns, worker_table

TOP = 15
OPEN_SHARE = 0.25  # A module with this much of the model's time starts open.
MAX_DEPTH = 12


def describe_account(report: Report) -> dict[str, Any] | None:
    lines = line_table(report, report.top or TOP)
    if lines is None:
        return None
    modules = fold_repeats(report.normal_step.modules)
    columns, roots = module_columns(modules), children_of(modules, None)
    open_s = OPEN_SHARE * sum(each.seconds for each in roots)

    def branch(siblings: list[ModuleRow], depth: int) -> list[dict[str, Any]]:
        return [
            {
                "name": each.name or each.model,
                "kind": f"{each.type} × {each.calls}" if each.calls > 1 else each.type,
                "cells": module_cells(each, columns),
                "is_open": each.seconds >= open_s,
                "children": branch(children_of(modules, each) * (depth < MAX_DEPTH), depth + 1),
            }
            for each in sorted(siblings, key=lambda each: -each.seconds)
        ]

    return {
        "lines": lines,
        "columns": list(columns.values()),
        "tree": branch(roots, 0),
        "workers": worker_table(report, report.top or TOP),
    }
