"""Sorts a diff into deltas. There is one module for each cause, or for a few that are alike."""

from stepprof.analysis.causes import (
    allocator,
    backpressure,
    collector,
    contention,
    device_waits,
    evaluation,
    inputs,
    libraries,
    loader,
    log_lines,
    queued_work,
    traced_ops,
    user_code,
)
from stepprof.analysis.deltas import Delta, Pile
from stepprof.analysis.diff import Diff
from stepprof.analysis.savings import estimate_losses


def find_deltas(diff: Diff) -> list[Delta]:
    pile = Pile(diff)
    # Most accounts already have their cause.
    queued_work.take(pile)
    log_lines.take_timed(pile)
    for module in (collector, loader, libraries, evaluation, device_waits, traced_ops):
        module.take(pile)
    backpressure.take_full_queue(pile)
    allocator.take_emptied_cache(pile)
    if diff.is_steady:
        inputs.take_new_shapes_of_most_steps(pile)
        contention.take_gil(pile)
        contention.take_cpu(pile)
    else:
        _sort_plain_time(pile)
    estimate_losses(diff, pile.deltas)
    return pile.deltas


def _sort_plain_time(pile: Pile) -> None:
    """Counters may say why a line took longer. What they do not explain is the line's."""
    log_lines.take(pile)
    inputs.take(pile, pile.diff.is_plain)
    allocator.take_device(pile)
    allocator.take_host(pile)
    traced_ops.take_drained_queue(pile)
    contention.take_gil(pile)
    user_code.take_rare_lines(pile)
    backpressure.take_launch_queue(pile)
    contention.take_cpu(pile)
    user_code.take_usual_lines(pile)
