"""The sentences and tables that every output of a report shares."""

import os
import re
from typing import NamedTuple

import numpy as np

from stepprof.analysis.findings.finding import Finding
from stepprof.analysis.findings.registry import cause_title
from stepprof.analysis.report import Report
from stepprof.analysis.sections.suspects import Suspect
from stepprof.analysis.units import counted, duration, number, place, size, whole
from stepprof.recording.frames import Frame
from stepprof.recording.model import Floats, Timeline

OTHER_NAMES = {
    "evaluation": "evaluation",
    "checkpoint": "checkpoints",
    "logging": "logging",
    "batches": "batches made by hand",
    "lines": "further lines",
}
CALL_NAMES = {
    "host_sync": "host sync",
    "device_copy": "blocking copy",
    "cpu_op": "op on the CPU",
    "allocator": "allocation",
}
BARS = "▁▂▃▄▅▆▇█"
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class OpTable(NamedTuple):
    title: str
    ops: list[Suspect]
    per: str  # what the figures are for: "/step", or nothing where they are totals


def plain(text: str) -> str:
    """Text from a source must not steer a terminal or break a line."""
    return _CONTROL.sub(" ", text)


def headline(report: Report) -> str:
    steps = report.steps
    if not steps.count or steps.total_s is None or steps.normal_s is None:
        return "This source marks no steps, so its figures are totals."
    spans = report.timeline.spans
    noun = "logged step" if _is_sampled(report) else "step"
    count = counted(steps.count if spans is None else int(spans.sum()), noun)
    text = f"{count} in {duration(steps.total_s)}. A normal step takes {duration(steps.normal_s)}"
    slow = _stalled_times(report)
    if len(slow):
        which = (
            f"{len(slow):,}" if spans is None else f"{counted(len(slow), 'interval')} of the log"
        )
        if slow.max() > 3 * slow.min():
            text += f"; {which} took up to {duration(slow.max())}"
        else:
            text += f"; {which} took {'about ' * (len(slow) > 1)}{duration(float(np.median(slow)))}"
        text += "" if spans is None else " a step"
    if (steps.device_median_s or 0) > 1.5 * steps.normal_s:
        work = duration(steps.device_median_s or 0)
        text += f". The host runs ahead: on the device a step takes {work}"
    return " ".join(filter(None, [report.device_failure, text + "."]))


def _is_sampled(report: Report) -> bool:
    """Whether a log gives single steps and leaves out most of them."""
    timeline = report.timeline
    if report.recording.kind not in ("log", "table", "tensorboard") or timeline.spans is not None:
        return False
    return len(timeline) > 1 and bool(np.median(np.diff(timeline.numbers)) > 1)


def _stalled_times(report: Report) -> Floats:
    """Of the slow steps that a finding tells of."""
    timeline = report.timeline
    told = [step for each in report.findings if each.is_spike for step in each.steps]
    told = np.intersect1d(told, report.slow_steps).tolist()
    times = _untraced_times(report)[np.isin(timeline.numbers, told)]
    return times[times > (report.steps.normal_s or 0)]


def _untraced_times(report: Report) -> Floats:
    return np.zeros(0) if report.run is None else report.run.duration


def all_clear(report: Report) -> str | None:
    hung = any(timeline.open_step for timeline in report.recording.timelines)
    if report.findings or hung or report.device_failure or not report.steps.count:
        return None
    if report.steps.count < 10:
        return "Nothing stands out, though these are too few steps to show a rhythm."
    strays = len(report.slow_steps)
    noise = (
        f" ({counted(strays, 'step')} ran a little long, too little to matter)" if strays else ""
    )
    return f"No stalls, and no slowdown{noise}."


def when(finding: Finding) -> str:
    first = f"{finding.steps[0]}" if finding.steps else ""
    if finding.pattern == "periodic":
        if finding.period_s is not None:
            return f"Every {duration(finding.period_s)}"
        return f"Every {finding.period:,.1f} steps".replace(".0 ", " ")
    if finding.pattern == "sporadic":
        if len(finding.steps) > 3:
            return f"{len(finding.steps):,} steps, no rhythm"
        return f"Step{'s' * (len(finding.steps) > 1)} {', '.join(map(str, finding.steps))}"
    return {
        "every_step": "Every step",
        "shift": f"Until step {first}" if finding.faster else f"From step {first} on",
        "drift": f"Growing from step {first}",
        "warmup": "Warm-up",
    }[finding.pattern]


def title(finding: Finding, report: Report) -> str:
    if finding.cause == "straggler" and finding.rank is not None:
        return f"{when(finding)}: rank {finding.rank} is late"
    several = len(report.recording.timelines) > 1 and finding.rank is not None
    rank = f" on rank {finding.rank}" if several else ""
    return f"{when(finding)}: {cause_title(finding.cause)}{rank}"


def saving(finding: Finding, report: Report) -> str:
    if finding.is_mere_wait:
        return "a wait, not a loss"
    if finding.lost_s is None:
        return ""
    # A host that only queues work is done long before the device.
    on_device = report.timeline.counters.get("device_span_s", [0])
    share = finding.lost_s / (max(report.steps.total_s or 0, np.nansum(on_device)) or np.inf)
    verb = "cost" if finding.cause in ("unknown", "larger_input") else "could save"
    verb += " up to" * finding.lost_is_bound
    return f"{verb} {duration(finding.lost_s)} ({f'{share:.0%}' if share >= 0.01 else '<1%'})"


def location(frame: Frame) -> str:
    """`src/train.py:88 in log_images`, shortened to what tells the file."""
    file = frame.file
    if not frame.user:
        file = re.split(r"(?:site|dist)-packages/|/lib/python[\d.]+/", file)[-1]
    elif file.startswith(os.getcwd() + os.sep):
        file = os.path.relpath(file)
    elif len(file) > 40:
        file = os.path.join(*file.split(os.sep)[-2:])
    return f"{file}:{frame.line} in {frame.function}"


def sparkline(report: Report, width: int) -> str:
    """The slowest step of each stretch. A short period is shown step by step."""
    times = _untraced_times(report)
    times = times[report.steps.warmup :] if len(times) > report.steps.warmup else times
    first = report.findings[0] if report.findings else None
    if first is not None and first.period is not None and len(times) / width > first.period / 2:
        times = times[: max(width, int(4 * first.period))]
    if not len(times):
        return ""
    peaks = np.array([part.max() for part in np.array_split(times, min(width, len(times)))])
    floor = float(np.percentile(times, 10))
    # Unless a finding tells of a change between steps, the differences are noise and stay low.
    varies = any(each.pattern not in ("every_step", "warmup") for each in report.findings)
    ceiling = max(peaks.max(), (2 if varies else 4) * floor, 1e-12)
    levels = np.clip((peaks - floor) / (ceiling - floor) * len(BARS), 0, len(BARS) - 1)
    return "".join(BARS[int(level)] for level in levels)


def facts(report: Report) -> list[str]:
    """Where the time goes, and how the figures were obtained."""
    steps, lines = report.steps, []
    shares = {name: s / steps.total_s for name, s in report.phases.items() if s and steps.total_s}
    if set(shares) - {"other"}:
        parts = [f"{name} {share:.0%}" for name, share in shares.items() if share >= 0.005]
        lines.append(f"Time: {', '.join(parts)}.{_parts_of_other(report)}")
    if (rate := report.normal_step.samples_per_s) is not None:
        each = " on each rank" * (report.timeline.world_size > 1)
        lines.append(f"Throughput: {number(rate)} samples a second{each}, in normal steps.")
    if parts := _device_facts(report):
        bound = f" The run is bound by the {report.bound_by}." if report.bound_by else ""
        lines.append(f"{report.timeline.device or 'Device'}: {', '.join(parts)}.{bound}")
    if seconds := report.normal_step.communication_s:
        lines.append(f"Communication: {duration(seconds)} a step that no work hides.")
    if steps.count and steps.found_by:
        warmup = f" Warm-up: {counted(steps.warmup, 'step')}." if steps.warmup else ""
        lines.append(f"Steps: {steps.found_by.rstrip('.')}.{warmup}")
    if (ranks := len(report.recording.ranks)) > 1:
        lines.append(f"Ranks: {ranks}. The figures are rank {report.timeline.rank}'s.")
    repeated = f"Step times: {steps.found_by.rstrip('.')}.", report.device_failure
    return lines + [note for note in report.notes if note not in repeated]


def _parts_of_other(report: Report) -> str:
    shares = {OTHER_NAMES[k]: s / (report.steps.total_s or np.inf) for k, s in report.other.items()}
    parts = [f"{name} {share:.0%}" for name, share in shares.items() if share >= 0.005]
    is_telling = parts and not parts[0].startswith(OTHER_NAMES["lines"])
    return f" Other is {', '.join(parts)}." if is_telling else ""


def device_time_is_partial(report: Report) -> bool:
    """Events time the device only while it is behind the host."""
    return report.recording.kind == "recording" and report.bound_by != "device"


def _device_facts(report: Report) -> list[str]:
    work_s, device = report.steps.device_median_s, report.device
    is_live = report.recording.kind == "recording"
    is_partial = device_time_is_partial(report)
    if is_partial and work_s is not None and work_s < 0.1 * (report.steps.normal_s or 0):
        return ["keeps up with the host, which hides how long it works"]
    parts = [f"works {'at least ' * is_partial}{duration(work_s)} a step"] if work_s else []
    if device.idle_fraction is not None:
        parts.append(f"idle {'at most ' * is_partial}{device.idle_fraction:.0%} overall")
    totals = {"kernel": device.kernels, "sync": device.syncs, "allocation": device.allocations}
    counts = {noun: counted(count, noun) for noun, count in totals.items() if count is not None}
    # The total is of calls to synchronize, but reading a value can sync without such a call.
    if (listed := _count_listed_syncs(report.timeline)) > (device.syncs or 0):
        counts["sync"] = f"at least {counted(listed, 'sync')}"
    return parts if is_live else [*parts, *counts.values()]


def _count_listed_syncs(timeline: Timeline) -> float:
    is_sync = np.array([site.kind == "host_sync" for site in timeline.call_sites], bool)
    return float(timeline.calls["count"][is_sync[timeline.calls["site"]]].sum())


def not_checked(report: Report) -> str | None:
    checks = [f"{each.check} ({each.reason})" for each in report.skipped_checks]
    return f"Not checked: {'; '.join(checks)}." if checks else None


def op_tables(report: Report) -> list[OpTable]:
    tables = [
        OpTable("Suspect ops", report.suspects, "/step" if report.steps.count else ""),
        OpTable("Only in the slow step", report.slow_step_ops, ""),
        OpTable("Costliest ops", report.costliest_ops, "/step"),
    ]
    return [table for table in tables if table.ops]


def op_cells(op: Suspect) -> dict[str, str]:
    milliseconds = op.seconds_per_step * 1e3 if op.seconds_per_step is not None else None
    return {
        "op": op.op,
        "kind": op.kind,
        "device": op.device,
        "calls": whole(op.calls_per_step),
        "ms": "" if milliseconds is None else f"{milliseconds:,.{2 if milliseconds < 10 else 0}f}",
        "bytes": size(op.bytes_per_step) if op.bytes_per_step else "",
        "shapes": op.shapes,
        "module": op.module,
        "site": place(op.site) if op.site is not None else "",
        "made at": place(op.origin) if op.origin not in (None, op.site) and op.origin else "",
    }
