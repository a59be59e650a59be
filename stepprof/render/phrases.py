"""The sentences that every output of a report shares."""

import os
import re

import numpy as np

from stepprof.analysis.findings.finding import Finding
from stepprof.analysis.findings.registry import cause_title
from stepprof.analysis.report import Report
from stepprof.analysis.units import counted, duration
from stepprof.recording.frames import Frame
from stepprof.recording.model import Floats

BARS = "▁▂▃▄▅▆▇█"
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(text: str) -> str:
    """Replace control characters, with which a source could steer a terminal or break a line."""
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
        if len(slow) == 1:
            text += f"; {which} took {duration(slow[0])}"
        elif slow.max() > 3 * slow.min():
            text += f"; {which} took up to {duration(slow.max())}"
        else:
            text += f"; {which} took about {duration(float(np.median(slow)))}"
        text += "" if spans is None else " a step"
    return " ".join(filter(None, [report.device_failure, text + "."]))


def opening(report: Report) -> list[str]:
    """The sentences that follow the headline."""
    return [sentence for section in report.sections for sentence in section.opening]


def _is_sampled(report: Report) -> bool:
    """Whether a log gives single steps and leaves out most of them."""
    timeline = report.timeline
    if report.recording.kind not in ("log", "table", "tensorboard") or timeline.spans is not None:
        return False
    return len(timeline) > 1 and bool(np.median(np.diff(timeline.numbers)) > 1)


def _stalled_times(report: Report) -> Floats:
    """The times of those slow steps that belong to a finding."""
    timeline = report.timeline
    found = [step for each in report.findings if each.is_spike for step in each.steps]
    found = np.intersect1d(found, report.slow_steps).tolist()
    times = _untraced_times(report)[np.isin(timeline.numbers, found)]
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
        noun = "Steps" if len(finding.steps) > 1 else "Step"
        return f"{noun} {', '.join(map(str, finding.steps))}"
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
    share = report.share_of(finding)
    verb = "cost" if finding.cause in ("unknown", "larger_input") else "could save"
    if finding.lost_is_bound:
        verb += " up to"
    return f"{verb} {duration(finding.lost_s)} ({f'{share:.0%}' if share >= 0.01 else '<1%'})"


def location(frame: Frame) -> str:
    """As in `src/train.py:88 in log_images`, with only as much of the path as names the file."""
    file = frame.file
    if not frame.user:
        file = re.split(r"(?:site|dist)-packages/|/lib/python[\d.]+/", file)[-1]
    elif file.startswith(os.getcwd() + os.sep):
        file = os.path.relpath(file)
    elif len(file) > 40:
        file = os.path.join(*file.split(os.sep)[-2:])
    return f"{file}:{frame.line} in {frame.function}"


def sparkline(report: Report, width: int) -> str:
    """Each bar is the slowest of some steps. If that would hide a period, fewer steps are drawn."""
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


def notes(report: Report) -> list[str]:
    """The sentences that follow the tables: the sections', and how the figures were obtained."""
    lines = [note for section in report.sections for note in section.notes]
    steps, found_by = report.steps, report.steps.found_by.rstrip(".")
    if steps.count and steps.found_by:
        warmup = f" Warm-up: {counted(steps.warmup, 'step')}." if steps.warmup else ""
        lines.append(f"Steps: {found_by}.{warmup}")
    if (ranks := len(report.recording.ranks)) > 1:
        lines.append(f"Ranks: {ranks}. The figures are rank {report.timeline.rank}'s.")
    already_said = f"Step times: {found_by}.", report.device_failure
    lines += [note for note in report.notes if note and note not in already_said]
    if checks := [f"{each.check} ({each.reason})" for each in report.skipped_checks]:
        lines.append(f"Not checked: {'; '.join(checks)}.")
    return lines
