"""Where a normal step goes: by line, by module, and inside the loader's workers."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from stepprof.analysis.figures.modules import ModuleRow, device_seconds, normal_modules
from stepprof.analysis.findings.finding import Finding
from stepprof.analysis.ledger import Ledger
from stepprof.analysis.ledger.accounts import OTHER, QUEUED_WORK
from stepprof.analysis.ledger.lines import Line, Lines
from stepprof.analysis.ledger.loop_lines import LoopLines
from stepprof.analysis.run import Run
from stepprof.analysis.run.queueing import true_step_cost
from stepprof.analysis.run.workers import WorkerLine, worker_lines
from stepprof.recording.frames import Frame, user_frame
from stepprof.recording.model import Floats

PARTS_OF_OTHER = ("evaluation", "checkpoint", "logging", "batches", "lines")
NAMED_BY_FINDINGS = ("many_small_ops", "user_code")


class ForwardLine(NamedTuple):
    """The part of the backward pass that a line of the forward pass has caused."""

    site: Frame
    seconds: float
    device_s: float | None


@dataclass
class NormalStep:
    seconds: float | None = None  # The normal steps' mean, by the slower of host and device.
    lines: list[Line] = field(default_factory=list)  # They sum to `seconds`.
    modules: list[ModuleRow] = field(default_factory=list)
    worker_lines: list[WorkerLine] = field(default_factory=list)
    backward_lines: list[ForwardLine] = field(default_factory=list)
    samples_per_s: float | None = None
    floor_s: float | None = None  # What the step would take if the host cost nothing.
    floor_range_s: tuple[float, float] | None = None
    communication_s: float | None = None  # In collectives that no work hid.


def normal_seconds(run: Run, ledger: Ledger) -> float:
    """What a normal step takes. Every output that gives this figure has it from here."""
    if run.on_device or (cycle_s := true_step_cost(run)) is None:
        return run.normal_s
    # OneFlow's queue is timed only over whole cycles, which hold their evaluations too.
    evaluates = np.array([each.cause == "evaluation" for each in ledger.accounts], bool)
    slow = np.flatnonzero(run.settled & ~run.normal)
    evaluation_s = ledger.mean_of(ledger.seconds, slow) @ evaluates * len(slow)
    return max(cycle_s - float(evaluation_s / run.settled_or_normal.sum()), run.normal_s)


def describe_normal_step(run: Run, ledger: Ledger, findings: list[Finding]) -> NormalStep:
    rows, loop = np.flatnonzero(run.prevailing), LoopLines(run)
    seconds = normal_seconds(run, ledger)
    causes = ["data_wait" if loop.makes_batches(each) else None for each in ledger.accounts]
    lines = Lines(ledger, causes=causes).of(rows)
    backward = _backward_by_forward_line(run, lines)
    for finding in findings:
        if finding.pattern == "every_step" and finding.cause in NAMED_BY_FINDINGS:
            lines, backward = _name_after(run, finding, lines, backward)
    # A host that runs ahead waits for the rest of each step later, in a few long stalls.
    if (ahead_s := seconds - run.timeline.duration_s[rows].mean()) > 1e-9:
        lines.append(Line(None, None, QUEUED_WORK, float(ahead_s), 0.0))
    samples = run.timeline.counters.get("samples", np.zeros(len(run.timeline)))[rows]
    count = float(np.median(samples)) if np.isfinite(samples).all() else 0
    floor_s, floor_range_s = _floor(run)
    return NormalStep(
        seconds,
        sorted(lines, key=lambda each: -each.seconds),
        normal_modules(run, ledger, seconds),
        worker_lines(run.timeline.workers),
        backward,
        samples_per_s=count / seconds if count and seconds else None,
        floor_s=floor_s,
        floor_range_s=floor_range_s,
    )


def _floor(run: Run) -> tuple[float | None, tuple[float, float] | None]:
    """The device's work in a normal step, and the least and the most that it can be."""
    rows = run.prevailing & (run.counter("device_span_s") > 0)
    if not rows.any() or run.timeline.settings.get("launch_blocking"):
        return None, None
    work_s = min(float(run.device_work_s[rows].mean()), run.normal_s)
    if run.typical_step is not None:
        least, _, most = run.typical_step.work_s
    elif run.live:
        least, most = (run.counter(f"device_{n}_s")[rows].mean() for n in ("sure", "span"))
    else:
        return work_s, None
    return work_s, (min(float(least), work_s), min(max(float(most), work_s), run.normal_s))


def split_other(run: Run, ledger: Ledger, weights: Floats) -> dict[str, float]:
    """The seconds that the whole run spent outside the loader, the passes and the optimizer."""
    if not run.timeline.phases:
        return {}
    parts, loop = dict.fromkeys(PARTS_OF_OTHER, 0.0), LoopLines(run)
    for account, seconds in zip(ledger.accounts, weights @ ledger.seconds, strict=True):
        if account.phase == OTHER:
            part = "batches" if loop.makes_batches(account) else account.cause
            parts[part if part in parts else "lines"] += float(seconds)
    # The ledger has no place for the user's named phases, and books them here too.
    scale = min(float(run.phase("other") @ weights) / max(sum(parts.values()), 1e-12), 1)
    return {part: seconds * scale for part, seconds in parts.items()}


def _backward_by_forward_line(run: Run, lines: list[Line]) -> list[ForwardLine]:
    """One traced step gives the shares, and all the normal ones give the pass's length."""
    traced = run.normal_trace.backward if run.normal_trace is not None else []
    scale = sum(each.seconds for each in lines if each.cause == "backward")
    scale /= max(sum(each.spent.host_s for each in traced), 1e-12)
    found = [
        ForwardLine(site, spent.host_s * scale, device_seconds(run, spent))
        for stack, spent in traced
        if (site := user_frame(stack)) is not None
    ]
    return sorted(found, key=lambda each: -max(each.seconds, each.device_s or 0))


def _name_after(
    run: Run, finding: Finding, lines: list[Line], backward: list[ForwardLine]
) -> tuple[list[Line], list[ForwardLine]]:
    """A finding's lines get its cause, and take their part of backward with them."""
    sites = {finding.site, *finding.together_with} if finding.names_lines else set()
    moved: dict[Frame, float] = defaultdict(float)
    for each in backward:
        is_moved = each.site in sites and each.site not in run.trainer_lines
        moved[each.site] += each.seconds if is_moved else 0.0
    whole = sum(each.seconds for each in lines if each.cause == "backward")
    kept = 1 - sum(moved.values()) / max(whole, 1e-12)
    named, charged = [], {site for site, seconds in moved.items() if seconds}
    for line in lines:
        if line.cause == "backward":
            line = line._replace(seconds=line.seconds * kept, error_s=line.error_s * kept)
        elif (
            line.site in sites
            and line.cause in ("user_code", "forward", "optimizer")
            and (line.site not in run.trainer_lines or line.library_site == finding.library_site)
        ):
            extra = moved.pop(line.site, 0.0) if line.site else 0.0
            line = line._replace(cause=finding.cause, seconds=line.seconds + extra)
        named.append(line)
    named += [Line(site, None, finding.cause, s, 0.0) for site, s in moved.items() if s]
    return named, [each for each in backward if each.site not in charged]
