"""Which modules take another time after than before."""

from collections import defaultdict

from stepprof.analysis.comparison.result import CostChange, Pair
from stepprof.analysis.figures.modules import ModuleRow, fold_repeats, is_inside, name_module
from stepprof.analysis.report import Report

RELATIVE_ERROR = 0.05  # It is what a few timed steps misplace.
EXPLAINED_SHARE = 0.7


def find_module_changes(before: list[Report], after: list[Report]) -> list[CostChange]:
    """Forward and backward together, for each module and for each sum of repeats."""
    if not all(report.normal_step.modules for report in before + after):
        return []
    seconds: dict[tuple[str, ...], list[float]] = defaultdict(lambda: [0.0, 0.0])
    rows: dict[tuple[str, ...], ModuleRow] = {}
    for side, reports in enumerate((before, after)):
        for report in reports:
            modules = report.normal_step.modules
            for each in dict.fromkeys(modules + fold_repeats(modules)):
                # A module may have been swapped for one of another class under the same name.
                key = each.model, each.name, each.type * ("*" in each.name)
                rows[key] = each
                seconds[key][side] += each.seconds / len(reports)
    pairs = sorted(((rows[k], Pair(*s)) for k, s in seconds.items()), key=lambda p: -p[1].size)
    models = list({each.model: each for each in rows.values() if each.name}.values())
    changes = []
    for module, pair in pairs:
        rivals = (other for other, theirs in pairs if theirs.size > EXPLAINED_SHARE * pair.size)
        name = name_module(module, models)
        if module.name.endswith("*"):
            name += f" ({module.type})"
        error_s = Pair(*(RELATIVE_ERROR * each for each in pair))
        is_in_parts = any(is_inside(other, module) for other in rivals)
        changes.append(CostChange("module", name, None, pair, error_s, is_in_parts))
    return changes
