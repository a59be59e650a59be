"""Which modules take another time after than before, by more than chance would make them."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from scipy import special

from stepprof.analysis.comparison.result import CostChange, Pair
from stepprof.analysis.figures.modules import ModuleRow, fold_repeats, is_inside, name_module
from stepprof.analysis.report import Report

RELATIVE_ERROR = 0.05  # It is what timing a module misplaces, in however many steps.
EXPLAINED_SHARE = 0.7
FALSE_ALARMS = 0.05  # For all the modules of a comparison together.
MIN_STEPS = 2


class Timing(NamedTuple):
    """A module in one run."""

    seconds: float
    variance: float  # Of its logarithm, by how the timed steps differ.
    freedom: int


def find_module_changes(
    before: list[Report], after: list[Report], interval: tuple[float, float] | None
) -> list[CostChange]:
    """Forward and backward together, for each module and for each sum of repeats.

    A module's time is a share of its pass, so it is as unsure as the step's `interval` says, too.
    """
    if interval is None or not all(report.normal_step.modules for report in before + after):
        return []
    timings: dict[tuple[str, str, str], tuple[list[Timing], ...]] = defaultdict(lambda: ([], []))
    rows: dict[tuple[str, str, str], ModuleRow] = {}
    for side, reports in enumerate((before, after)):
        for report in reports:
            for each, timing in _time_modules(report).items():
                # A module may have been swapped for one of another class under the same name.
                key = each.model, each.name, each.type * ("*" in each.name)
                rows[key] = each
                timings[key][side].append(timing)
    changed = []
    step_error = float(np.log(interval[1] / interval[0]) / 2)
    for key, (old, new) in timings.items():
        pair = Pair(_mean(old, len(before)), _mean(new, len(after)))
        limits = _interval(pair, old, new, step_error, len(timings))
        is_added_or_gone = sorted((len(old) / len(before), len(new) / len(after))) == [0, 1]
        if (limits is not None and not limits[0] <= 1 <= limits[1]) or is_added_or_gone:
            changed.append((rows[key], pair, limits))
    changed.sort(key=lambda each: -each[1].size)
    models = list({each.model: each for each in rows.values() if each.name}.values())
    changes = []
    for module, pair, limits in changed:
        rivals = (other for other, them, _ in changed if them.size > EXPLAINED_SHARE * pair.size)
        name = name_module(module, models)
        if module.name.endswith("*"):
            name += f" ({module.type})"
        is_in_parts = any(is_inside(other, module) for other in rivals)
        changes.append(
            CostChange("module", name, None, pair, is_in_parts=is_in_parts, interval=limits)
        )
    return changes


def _time_modules(report: Report) -> dict[ModuleRow, Timing]:
    run, modules = report.run, report.normal_step.modules
    assert run is not None
    steps = [each for each in run.timeline.timed_steps if not run.detection.warmup[each.row]]
    logs = defaultdict(list)
    for step in steps:
        for module, time in step.modules.items():
            passes = time.forward, time.backward
            seconds = max(sum(each.host_s for each in passes), sum(each.sure_s for each in passes))
            logs[module.model, module.name].append(np.log(max(seconds, 1e-9)))
    timings = {each: _timing(each.seconds, logs[each.model, each.name]) for each in modules}
    for group in (each for each in fold_repeats(modules) if each not in timings):
        # A hiccup strikes neighbours alike, so their sum is no surer than they are.
        parts = [timings[each] for each in modules if _is_repeat(each, group)]
        weights = [part.seconds + 1e-12 for part in parts]
        variance = float(np.average([part.variance for part in parts], weights=weights))
        timings[group] = Timing(group.seconds, variance, min(part.freedom for part in parts))
    return timings


def _is_repeat(module: ModuleRow, group: ModuleRow) -> bool:
    is_as_deep = module.name.count(".") == group.name.count(".")
    return (module.model, module.type) == (group.model, group.type) and is_as_deep


def _timing(seconds: float, logs: list[float]) -> Timing:
    """Its time is a median, which the one longest step does not move."""
    if len(logs) < MIN_STEPS:
        return Timing(seconds, 0.0, 0)
    kept = sorted(logs)[: -1 if len(logs) > 3 else None]
    return Timing(seconds, float(np.pi / 2 * np.var(kept, ddof=1) / len(kept)), len(kept) - 1)


def _mean(timings: list[Timing], runs: int) -> float:
    return sum(each.seconds for each in timings) / runs


def _interval(
    pair: Pair, old: list[Timing], new: list[Timing], step_error: float, tests: int
) -> tuple[float, float] | None:
    """Of the ratio. It is None where nothing shows how the module's time varies."""
    parts = [_vary(side) for side in (old, new)] if all(pair) else []
    if not parts or not all(freedom for _, freedom in parts):
        return None
    total = sum(variance for variance, _ in parts) + 2 * RELATIVE_ERROR**2
    freedom = total**2 / max(sum(v**2 / freedom for v, freedom in parts), total**2 / 1e6)
    error = special.stdtrit(freedom, 1 - FALSE_ALARMS / 2 / tests) * np.sqrt(total)
    factor, ratio = float(np.exp(min(np.hypot(error, step_error), 50))), pair.after / pair.before
    return ratio / factor, ratio * factor


def _vary(side: list[Timing]) -> tuple[float, int]:
    """The variance of the side's mean, with its degrees of freedom. Repeats may show more of it."""
    within = sum(each.variance for each in side) / len(side) ** 2, sum(t.freedom for t in side)
    if len(side) < 2:
        return within
    logs = np.log([max(each.seconds, 1e-9) for each in side])
    return max(within, (float(logs.var(ddof=1) / len(side)), len(side) - 1))
