"""The tables that say where a normal step goes, for every output."""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

from stepprof.analysis.lines import Line
from stepprof.analysis.modules import ModuleRow, fold_repeats
from stepprof.analysis.normal_step import WAITS
from stepprof.analysis.report import ForwardLine, Report
from stepprof.analysis.units import duration, place, sampled_duration
from stepprof.recording.frames import Frame
from stepprof.render.phrases import CAUSE_NAMES

DEFAULT_TOP = 6
MIN_SHARE = 0.01  # A smaller row is shown only on request.
MIN_BACKWARD_SHARE = 0.1  # Of a step.
_WHAT = CAUSE_NAMES | {"unsampled": "not sampled", "queued_work": "queued work"}


class AccountTable(NamedTuple):
    subject: str  # What each row is.
    rows: list[list[str]]  # The heading comes first, and its first cell is the table's title.
    figures: range  # These columns hold numbers.
    note: str = ""


def account_tables(report: Report, top: int) -> list[AccountTable]:
    tables = line_table(report, top), _module_table(report, top), worker_table(report, top)
    return [each for each in tables if each is not None]


def line_table(report: Report, top: int) -> AccountTable | None:
    step = report.normal_step
    if not step.seconds or all(not each.site and each.cause == "unsampled" for each in step.lines):
        return None
    least_s = MIN_SHARE * step.seconds * (report.top is None)
    named = [
        (name, line, sampled_duration(line.seconds, line.error_s)) for name, line in _named(report)
    ]
    shown = [(name, line, time) for name, line, time in named if time and line.seconds > least_s]
    rows, backward = [["A normal step", "", "time", "share"]], step.backward_lines
    for name, line, time in shown[:top]:
        rows.append([name, _name_cause(line), time, f"{line.seconds / step.seconds:.0%}"])
        if line.cause == "backward":
            rows += _backward_rows(backward, step.seconds, top // 3)
            backward = []
    rest_s = step.seconds - sum(line.seconds for _, line, _ in shown[:top])
    if rest_s > MIN_SHARE * step.seconds:
        rows.append(["the rest", "", duration(rest_s), f"{rest_s / step.seconds:.0%}"])
    return AccountTable("Line", rows, range(2, 4))


def _named(report: Report) -> Iterator[tuple[str, Line]]:
    """A user's line is one row, unless a trainer does all its jobs under that line."""
    trainer_lines = {line for line, _, _ in report.run.trainer_frames} if report.run else set()
    merged: dict[Hashable, Line] = {}
    for line in report.normal_step.lines:
        if line.cause in WAITS:
            line = line._replace(site=None, library_site=None)
        elif line.site not in trainer_lines and line.site is not None:
            line = line._replace(library_site=None)
        same = merged.get(key := line[:3], line._replace(seconds=0.0, error_s=0.0))
        error_s = (same.error_s**2 + line.error_s**2) ** 0.5
        merged[key] = line._replace(seconds=same.seconds + line.seconds, error_s=error_s)
    for line in sorted(merged.values(), key=lambda each: -each.seconds):
        yield _name_line(line.library_site or line.site), line


def _name_cause(line: Line) -> str:
    is_trainers = line.cause == "user_code" and line.library_site is not None
    return "other" if is_trainers else _WHAT.get(line.cause, line.cause)


def _name_line(frame: Frame | None) -> str:
    if frame is None:
        return "(no line)"
    return place(frame) + f" in {frame.function}" * (frame.function != "<module>")


def _backward_rows(lines: list[ForwardLine], step_s: float, most: int) -> list[list[str]]:
    """With only one forward line, its row would repeat the pass's."""
    large = [each for each in lines if each.seconds > MIN_BACKWARD_SHARE * step_s]
    whole_s = sum(each.seconds for each in lines)
    return [
        [f"  for {place(each.site)}", "", duration(each.seconds), f"{each.seconds / step_s:.0%}"]
        for each in large[:most]
        if each.seconds < (1 - MIN_BACKWARD_SHARE) * whole_s or len(lines) > 2
    ]


def _module_table(report: Report, top: int) -> AccountTable | None:
    modules = fold_repeats(report.normal_step.modules)
    chosen = _choose_modules(modules, top)
    if len(chosen) < 2 and report.top is None:
        return None
    columns = module_columns(chosen)
    rows = [["Modules", "", *columns.values()]]
    for each in chosen:
        rows.append([name_module(each, modules), each.type, *module_cells(each, columns)])
    return AccountTable("Module", rows, range(2, 2 + len(columns))) if chosen else None


def module_columns(modules: list[ModuleRow]) -> dict[str, str]:
    """The fields that some of these modules have, with their headings."""
    headings = {
        "forward_s": "forward",
        "backward_s": "backward",
        "device_forward_s": "device fwd",
        "device_backward_s": "device bwd",
    }
    return {key: text for key, text in headings.items() if any(getattr(m, key) for m in modules)}


def module_cells(module: ModuleRow, columns: dict[str, str]) -> list[str]:
    return [duration(value) if (value := getattr(module, key)) else "" for key in columns]


def name_module(module: ModuleRow, modules: list[ModuleRow]) -> str:
    """The model's class comes first where the name alone would not tell which one it is in."""
    is_ambiguous = len({each.model for each in modules if each.name}) > 1
    if not module.name:
        return module.model
    return (
        f"{module.model}.{module.name}"
        if is_ambiguous or module.name[0] in "*0123456789"
        else module.name
    )


def children_of(modules: list[ModuleRow], parent: ModuleRow | None) -> list[ModuleRow]:
    """By name. A container that is never called is skipped, and its items are its owner's."""

    def holds(outer: ModuleRow, inner: ModuleRow) -> bool:
        is_prefix = not outer.name or inner.name.startswith(outer.name + ".")
        return outer.model == inner.model and outer.name != inner.name and is_prefix

    inside = [each for each in modules if parent is None or holds(parent, each)]
    names = {(each.model, each.name) for each in inside}

    def has_holder(module: ModuleRow) -> bool:
        parts = module.name.split(".") if module.name else []
        return any((module.model, ".".join(parts[:n])) in names for n in range(len(parts)))

    return [each for each in inside if not has_holder(each)]


def _choose_modules(modules: list[ModuleRow], top: int) -> list[ModuleRow]:
    """Opens the costliest modules for as long as their parts fit, so that no two rows overlap."""
    chosen, closed = children_of(modules, None), list[ModuleRow]()
    least_s = MIN_SHARE * sum(each.seconds for each in chosen)
    while chosen:
        largest = max(chosen, key=lambda each: each.seconds)
        chosen.remove(largest)
        parts = [each for each in children_of(modules, largest) if each.seconds > least_s]
        # Parts that leave out most of a module's time would hide where it goes.
        is_whole = sum(each.seconds for each in parts) > 0.7 * largest.seconds
        if is_whole and (not closed or len(chosen) + len(closed) + len(parts) <= top):
            chosen += parts
        else:
            closed.append(largest)
    return sorted((m for m in closed if m.seconds > least_s), key=lambda m: -m.seconds)[:top]


def worker_table(report: Report, top: int) -> AccountTable | None:
    """It is shown where the loop waits for them, or on request."""
    waited = (report.phases.get("data") or 0) / (report.steps.total_s or 1)
    shares: dict[Frame | None, float] = {}
    for line in report.normal_step.worker_lines:
        key = line.site or line.library_site
        shares[key] = shares.get(key, 0) + line.share
    if not shares or (waited < MIN_BACKWARD_SHARE and report.top is None):
        return None
    largest = sorted(shares.items(), key=lambda item: -item[1])[: top if report.top else top // 2]
    rows = [[_name_line(frame), f"{share:.0%}"] for frame, share in largest if share >= MIN_SHARE]
    return AccountTable("Line", [["In the loader's workers", "share"], *rows], range(1, 2))
