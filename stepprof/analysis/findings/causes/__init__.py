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
from stepprof.analysis.findings.deltas import Delta, Pile
from stepprof.analysis.findings.diff import Diff
from stepprof.analysis.findings.line_ops import TracedLines
from stepprof.analysis.findings.savings import estimate_losses


def find_deltas(diff: Diff) -> list[Delta]:
    pile = Pile(diff)
    # Most accounts already have their cause.
    queued_work.take(pile)
    log_lines.take_timed(pile)
    communication.take(pile)
    traced_ops.take_cpu_tensors(pile)
    for module in (collector, loader, libraries, evaluation, device_waits, traced_ops):
        module.take(pile)
    backpressure.take_full_queue(pile)
    allocator.take_emptied_cache(pile)
    if diff.is_steady:
        inputs.take_new_shapes_of_most_steps(pile)
        contention.take_gil(pile)
        contention.take_cpu(pile)
        if diff.run.live and not (diff.ledger.is_of_device or loader.is_starved(diff.run)):
            _sort_steady_waste(pile)
    else:
        _sort_plain_time(pile)
    estimate_losses(diff, pile.deltas)
    return pile.deltas


def _sort_steady_waste(pile: Pile) -> None:
    """What is left of a normal step is the model's work, unless its traced ops say otherwise."""
    lines = TracedLines(pile.diff)
    small_ops.take_loops(pile, lines)
    waste.take(pile, lines)
    padding.take(pile, lines)
    precision.take_doubles(pile, lines)
    small_ops.take_launch_bound_model(pile, lines)


def _sort_plain_time(pile: Pile) -> None:
    """Counters may say why a line took longer. What they do not explain is the line's."""
    log_lines.take(pile)
    inputs.take(pile, pile.diff.is_plain)
    precision.take_subnormals(pile)
    allocator.take_device(pile)
    allocator.take_host(pile)
    traced_ops.take_drained_queue(pile)
    contention.take_gil(pile)
    user_code.take_rare_lines(pile)
    backpressure.take_launch_queue(pile)
    contention.take_cpu(pile)
    user_code.take_usual_lines(pile)
