"""The tables that say where a normal step goes, for every output."""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from stepprof.analysis.findings.registry import cause_title
from stepprof.analysis.ledger.lines import Line
from stepprof.analysis.report import Report
from stepprof.analysis.sections.modules import ModuleRow, children_of, fold_repeats, name_module
from stepprof.analysis.sections.normal_step import WAITS, ForwardLine
from stepprof.analysis.units import duration, place, sampled_duration
from stepprof.recording.frames import Frame

DEFAULT_TOP = 6
MIN_SHARE = 0.01  # A smaller row is shown only on request.
NOTABLE_SHARE = 0.1
MIN_PARTS_SHARE = 0.7  # Parts that leave out more of a module's time would hide where it goes.
_WHAT = {
    "unsampled": "not sampled",
    "queued_work": "queued work",
    "other_stages": "waiting for a stage",
}
_MODULE_COLUMNS = {
    "forward_s": "forward",
    "backward_s": "backward",
    "device_forward_s": "device fwd",
    "device_backward_s": "device bwd",
}


class AccountTable(NamedTuple):
    subject: str  # What each row is.
    rows: list[list[str]]  # The heading comes first, and its first cell is the table's title.
    figures: range  # These columns hold numbers.
    frames: Sequence[Frame | None] = ()  # The line of each row below the heading.


def account_tables(report: Report, top: int) -> list[AccountTable]:
    """Unless more was asked for, the workers are shown only where the loop waits for them."""
    tables = [line_table(report, top), _module_table(report, top)]
    waited_s = report.phases.get("data") or 0
    if report.top or waited_s > NOTABLE_SHARE * (report.steps.total_s or 0):
        tables.append(worker_table(report, report.top or top // 2))
    return [each for each in tables if each is not None]


def line_table(report: Report, top: int) -> AccountTable | None:
    step, step_s = report.normal_step, report.normal_step.seconds
    if not step_s or all(not each.site and each.cause == "unsampled" for each in step.lines):
        return None
    rows: list[list[str]] = [["A normal step", "", "time", "share"]]
    frames: list[Frame | None] = []

    def add(name: str, frame: Frame | None, what: str, seconds: float, error_s: float = 0) -> None:
        rows.append(
            [name, what, sampled_duration(seconds, error_s) or "", f"{seconds / step_s:.0%}"]
        )
        frames.append(frame)

    least_s = MIN_SHARE * step_s * (report.top is None)
    lines = [each for each in _merge_lines(report) if each.seconds > least_s]
    shown = [each for each in lines if sampled_duration(each.seconds, each.error_s)][:top]
    backward = _notable_backward(step.backward_lines, step_s)[: max(top // 3, 1)]
    for line in shown:
        frame = line.library_site or line.site
        add(_name_line(frame), frame, _name_cause(line), line.seconds, line.error_s)
        while line.cause == "backward" and backward:
            site, seconds, _ = backward.pop(0)
            add(f"  for {place(site)}", site, "", seconds)
    if (rest_s := step_s - sum(each.seconds for each in shown)) > MIN_SHARE * step_s:
        add("the rest", None, "", rest_s)
    return AccountTable("Line", rows, range(2, 4), frames)


def _merge_lines(report: Report) -> list[Line]:
    """A user's line is one row, unless a trainer does all its jobs under that line."""
    trainer_lines = report.run.trainer_lines if report.run else []
    merged: dict[Hashable, Line] = {}
    for line in report.normal_step.lines:
        if line.cause in WAITS:
            line = line._replace(site=None, library_site=None)
        elif line.site not in trainer_lines and line.site is not None:
            line = line._replace(library_site=None)
        if (same := merged.get(line[:3])) is not None:
            error_s = math.hypot(same.error_s, line.error_s)
            line = line._replace(seconds=same.seconds + line.seconds, error_s=error_s)
        merged[line[:3]] = line
    return sorted(merged.values(), key=lambda each: -each.seconds)


def _name_cause(line: Line) -> str:
    is_trainers = line.cause == "user_code" and line.library_site is not None
    return "other" if is_trainers else _WHAT.get(line.cause) or cause_title(line.cause)


def _name_line(frame: Frame | None) -> str:
    if frame is None:
        return "(no line)"
    return place(frame) + f" in {frame.function}" * (frame.function != "<module>")


def _notable_backward(lines: list[ForwardLine], step_s: float) -> list[ForwardLine]:
    """Where the model and its loss are a line each, their rows would only repeat the pass's."""
    return [each for each in lines if each.seconds > NOTABLE_SHARE * step_s and len(lines) > 2]


def _module_table(report: Report, top: int) -> AccountTable | None:
    modules = fold_repeats(report.normal_step.modules)
    chosen = _choose_modules(modules, top)
    columns = module_columns(chosen)
    rows = [[name_module(m, modules), m.type, *module_cells(m, columns)] for m in chosen]
    heading = ["Modules", "", *columns.values()]
    return AccountTable("Module", [heading, *rows], range(2, len(heading))) if rows else None


def module_columns(modules: list[ModuleRow]) -> dict[str, str]:
    """The fields that some of these modules have, with their headings."""
    known = {key for key in _MODULE_COLUMNS for each in modules if getattr(each, key)}
    return {key: heading for key, heading in _MODULE_COLUMNS.items() if key in known}


def module_cells(module: ModuleRow, columns: dict[str, str]) -> list[str]:
    return [duration(value) if (value := getattr(module, key)) else "" for key in columns]


def _choose_modules(modules: list[ModuleRow], top: int) -> list[ModuleRow]:
    """Opens the costliest modules for as long as their parts fit, so that no two rows overlap."""
    waiting, chosen = children_of(modules, None), list[ModuleRow]()
    whole_s = sum(each.seconds for each in waiting)
    while waiting:
        largest = max(waiting, key=lambda each: each.seconds)
        waiting.remove(largest)
        parts = children_of(modules, largest)
        is_whole = sum(each.seconds for each in parts) > MIN_PARTS_SHARE * largest.seconds
        # Small modules may drop off the end of the table, to make room for a large one's parts.
        large = [m for m in (*waiting, *chosen, *parts) if m.seconds > whole_s / (4 * top)]
        if is_whole and (len(large) <= top or largest.seconds > whole_s / 2):
            waiting += parts
        else:
            chosen.append(largest)
    chosen = [each for each in chosen if each.seconds > MIN_SHARE * whole_s]
    return sorted(chosen, key=lambda each: -each.seconds)[:top]


def worker_table(report: Report, top: int) -> AccountTable | None:
    shares: dict[Frame | None, float] = {}
    for line in report.normal_step.worker_lines:
        key = line.site or line.library_site
        shares[key] = shares.get(key, 0) + line.share
    largest = sorted(shares, key=lambda frame: -shares[frame])[:top]
    frames = [frame for frame in largest if shares[frame] >= MIN_SHARE]
    rows = [[_name_line(frame), f"{shares[frame]:.0%}"] for frame in frames]
    heading = ["In the loader's workers", "share"]
    return AccountTable("Line", [heading, *rows], range(1, 2), frames) if rows else None
