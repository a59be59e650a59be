"""Time by line, in a normal step and in the loader's workers."""

import math
from collections.abc import Hashable

from stepprof.analysis.figures.normal_step import ForwardLine, NormalStep
from stepprof.analysis.findings.registry import cause_title
from stepprof.analysis.ledger.lines import Line
from stepprof.analysis.run.workers import WorkerLine
from stepprof.analysis.sections.table import Cell, Column, Role, Row, Side, Table, share_cell
from stepprof.analysis.units import duration, place, sampled_duration
from stepprof.recording.frames import Frame

MIN_SHARE = 0.01  # A smaller row is shown only on request.
NOTABLE_BACKWARD_SHARE = 0.1
# A line can be booked to these, though no finding has them as its cause.
_ACCOUNT_TITLES = {
    "unsampled": "",
    "queued_work": "queued work",
    "other_stages": "waiting for a stage",
}
_LINE = Column("line")
_ACTIVITY = Column("doing")
_TIME = Column("time", Role.NUMBER)
_SHARE = Column("share", Role.SHARE)


def line_table(
    step: NormalStep, trainer_lines: list[Frame], count: int, with_small_rows: bool
) -> Table | None:
    """The `count` largest lines and the rest. There is no table if nothing is known of any line."""
    step_s = step.seconds
    if not step_s:
        return None

    def cells(name: Cell, activity: str, seconds: float, error_s: float = 0) -> list[Cell]:
        time = Cell(sampled_duration(seconds, error_s) or "", seconds)
        return [name, Cell(activity), time, share_cell(seconds / step_s)]

    least_s = 0 if with_small_rows else MIN_SHARE * step_s
    lines = [each for each in _merge_lines(step.lines, trainer_lines) if each.seconds > least_s]
    # Time of which nothing at all is known is a part of the rest.
    lines = [each for each in lines if each.site or each.library_site or _name_activity(each)]
    shown = [each for each in lines if sampled_duration(each.seconds, each.error_s)][:count]
    if not shown:
        return None
    parts_of_backward = [
        Row(cells(Cell(f"for {place(each.site)}", frame=each.site), "", each.seconds))
        for each in _notable_backward(step.backward_lines, step_s)[: max(count // 3, 1)]
    ]
    backward = next((line for line in shown if line.cause == "backward"), None)
    rows = []
    for line in shown:
        frame, activity = line.library_site or line.site, _name_activity(line)
        name, activity = (_line_cell(frame), activity) if frame else (Cell(activity), "")
        parts = parts_of_backward if line is backward else []
        rows.append(Row(cells(name, activity, line.seconds, line.error_s), parts))
    if (rest_s := step_s - sum(each.seconds for each in shown)) > MIN_SHARE * step_s:
        rows.append(Row(cells(Cell("the rest"), "", rest_s)))
    return Table(
        "A normal step on the host" if step.floor_s else "A normal step",
        [_LINE, _ACTIVITY, _TIME, _SHARE],
        rows,
        side=Side.HOST,
        subtitle=duration(step_s),
        description="A normal step by line",
        anchor="normal-step",
    )


def worker_table(lines: list[WorkerLine], count: int) -> Table:
    shares: dict[Frame | None, float] = {}
    for line in lines:
        frame = line.site or line.library_site
        shares[frame] = shares.get(frame, 0) + line.share
    largest = sorted(shares.items(), key=lambda each: -each[1])[:count]
    rows = [
        Row([_line_cell(frame), share_cell(share)])
        for frame, share in largest
        if share >= MIN_SHARE
    ]
    description = "The workers' time by line"
    title = "In the loader's workers"
    return Table(title, [_LINE, _SHARE], rows, side=Side.HOST, description=description)


def _merge_lines(lines: list[Line], trainer_lines: list[Frame]) -> list[Line]:
    """Make one row of each user's line and cause.

    A trainer runs everything under one line, such as `fit()`, so there the library's lines stay.
    """
    merged: dict[Hashable, Line] = {}
    for line in lines:
        if line.site not in trainer_lines and line.site is not None:
            line = line._replace(library_site=None)
        key = line.site, line.library_site, line.cause
        if (same := merged.get(key)) is not None:
            error_s = math.hypot(same.error_s, line.error_s)
            line = line._replace(seconds=same.seconds + line.seconds, error_s=error_s)
        merged[key] = line
    return sorted(merged.values(), key=lambda each: -each.seconds)


def _name_activity(line: Line) -> str:
    if line.cause == "user_code" and line.library_site is not None:
        return "other"  # The line is a trainer's, so it must not be called "your code".
    return _ACCOUNT_TITLES.get(line.cause, cause_title(line.cause))


def _line_cell(frame: Frame | None) -> Cell:
    if frame is None:
        return Cell("outside Python code")
    if frame.function == "<module>":
        return Cell(place(frame), frame=frame)
    return Cell(f"{place(frame)} in {frame.function}", frame=frame)


def _notable_backward(lines: list[ForwardLine], step_s: float) -> list[ForwardLine]:
    """With only two forward lines, the model's and the loss's, a split would tell nothing new."""
    if len(lines) <= 2:
        return []
    return [each for each in lines if each.seconds > NOTABLE_BACKWARD_SHARE * step_s]
