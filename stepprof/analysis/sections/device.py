"""How much the device works and on what, and its totals of kernels, syncs and allocations."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from stepprof.analysis.figures import Figures
from stepprof.analysis.sections.section import Room, Section
from stepprof.analysis.sections.table import Cell, Column, Role, Row, Side, Table, share_cell
from stepprof.analysis.units import counted, duration
from stepprof.recording.model import PHASES, Timeline

MIN_SEEN_SHARE = 0.1  # If events see less of a step than this, their figure would mislead.
MIN_SHARE = 0.01
COLUMNS = (Column("phase"), Column("time", Role.NUMBER), Column("share", Role.SHARE))


def device_section(figures: Figures) -> Section:
    parts = _describe_work(figures)
    if not figures.is_live:
        parts += _list_counts(figures)
    said = [f"{figures.timeline.device or 'Device'}: {', '.join(parts)}."] if parts else []
    # Where there is a bound, the headline has already said how much the device idles.
    notes, details = ([], said) if figures.bound_by else (said, [])
    return Section("device", figures.device, notes=notes, details=details)


def device_step_section(figures: Figures) -> Section:
    return Section(None, tables=partial(_tables, figures))


def is_work_hidden(figures: Figures) -> bool:
    """Whether the device keeps up so well that its events show next to nothing of its work."""
    work_s, step_s = figures.steps.device_median_s, figures.steps.normal_s or 0
    is_little = work_s is not None and work_s < MIN_SEEN_SHARE * step_s
    return figures.device_time_is_lower_bound and is_little


def _tables(figures: Figures, room: Room) -> Iterator[Table]:
    """A normal step by phase, where the device's work is seen in full."""
    run, step_s, work_s = figures.run, figures.normal_step.seconds, figures.normal_step.floor_s
    if run is None or not step_s or not work_s or figures.device_time_is_lower_bound:
        return
    timed = run.prevailing & (run.counter("device_span_s") > 0)
    times = {name: float(run.counter(f"device_{name}_s")[timed].mean()) for name in PHASES[1:-1]}
    if not (in_phases_s := sum(times.values())):
        return
    # A trace's kernels may run side by side on several streams, and so add up to more than a step.
    work_s = min(work_s, step_s)
    times = {name: each * min(work_s / in_phases_s, 1) for name, each in times.items()}
    times |= {"other work": work_s - in_phases_s, "idle": step_s - work_s}
    rows = [
        Row([Cell(name), Cell(duration(seconds), seconds), share_cell(seconds / step_s)])
        for name, seconds in times.items()
        if seconds >= MIN_SHARE * step_s
    ]
    yield Table(
        "A normal step on the device", COLUMNS, rows, side=Side.DEVICE, anchor="device-step"
    )


def _describe_work(figures: Figures) -> list[str]:
    if is_work_hidden(figures):
        return ["keeps up with the host, which hides how long it works"]
    work_s, idle = figures.steps.device_median_s, figures.device.idle_fraction
    at_least, at_most = (
        ("at least ", "at most ") if figures.device_time_is_lower_bound else ("", "")
    )
    parts = []
    if work_s:
        parts.append(f"works {at_least}{duration(work_s)} a step")
    if idle is not None:
        parts.append(f"idle {at_most}{idle:.0%} overall")
    return parts


def _list_counts(figures: Figures) -> list[str]:
    device = figures.device
    totals = {"kernel": device.kernels, "sync": device.syncs, "allocation": device.allocations}
    counts = {noun: counted(count, noun) for noun, count in totals.items() if count is not None}
    # The total is of calls to synchronize, but reading a value can sync without such a call.
    if (listed := _count_listed_syncs(figures.timeline)) > (device.syncs or 0):
        counts["sync"] = f"at least {counted(listed, 'sync')}"
    return list(counts.values())


def _count_listed_syncs(timeline: Timeline) -> float:
    is_sync = np.array([site.kind == "host_sync" for site in timeline.call_sites], bool)
    return float(timeline.calls["count"][is_sync[timeline.calls["site"]]].sum())
