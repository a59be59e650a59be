"""Sorts a diff into deltas. There is one module for each cause, or for a few that are alike."""

from stepprof.analysis.findings.causes import (
    allocator,
    backpressure,
    collector,
    communication,
    contention,
    device_waits,
    evaluation,
    inputs,
    libraries,
    loader,
    log_lines,
    padding,
    precision,
    queued_work,
    small_ops,
    traced_ops,
    user_code,
    waste,
)
from stepprof.analysis.findings.deltas import Delta, UnclaimedTime
from stepprof.analysis.findings.diff import Diff
from stepprof.analysis.findings.line_ops import TracedLines
from stepprof.analysis.findings.savings import estimate_losses


def find_deltas(diff: Diff) -> list[Delta]:
    unclaimed = UnclaimedTime(diff)
    # Most accounts already have their cause.
    queued_work.take(unclaimed)
    log_lines.take_timed(unclaimed)
    communication.take(unclaimed)
    traced_ops.take_cpu_tensors(unclaimed)
    for module in (collector, loader, libraries, evaluation, device_waits, traced_ops):
        module.take(unclaimed)
    backpressure.take_full_queue(unclaimed)
    allocator.take_emptied_cache(unclaimed)
    if diff.is_steady:
        inputs.take_new_shapes_of_most_steps(unclaimed)
        contention.take_gil(unclaimed)
        contention.take_cpu(unclaimed)
        if diff.run.live and not (diff.ledger.is_of_device or loader.is_starved(diff.run)):
            _sort_steady_waste(unclaimed)
    else:
        _sort_plain_time(unclaimed)
    estimate_losses(diff, unclaimed.deltas)
    return unclaimed.deltas


def _sort_steady_waste(unclaimed: UnclaimedTime) -> None:
    """What is left of a normal step is the model's work, unless its traced ops say otherwise."""
    lines = TracedLines(unclaimed.diff)
    small_ops.take_loops(unclaimed, lines)
    waste.take(unclaimed, lines)
    padding.take(unclaimed, lines)
    precision.take_doubles(unclaimed, lines)
    small_ops.take_launch_bound_model(unclaimed, lines)


def _sort_plain_time(unclaimed: UnclaimedTime) -> None:
    """Counters may say why a line took longer. What they do not explain is the line's."""
    log_lines.take(unclaimed)
    inputs.take(unclaimed, unclaimed.diff.is_plain)
    precision.take_subnormals(unclaimed)
    allocator.take_device(unclaimed)
    allocator.take_host(unclaimed)
    traced_ops.take_drained_queue(unclaimed)
    contention.take_gil(unclaimed)
    user_code.take_rare_lines(unclaimed)
    backpressure.take_launch_queue(unclaimed)
    contention.take_cpu(unclaimed)
    user_code.take_usual_lines(unclaimed)
