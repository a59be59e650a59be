"""Tells validation from the passes without gradients that every step makes."""

import re
from typing import NamedTuple

import numpy as np

from stepprof.steps import calls
from stepprof.steps.spans import NO_STEP, Bools, Floats, Ints, Spans, Steps

MAX_GAP_S = 0.02
MAX_ROLLOUT_INPUT_SHARE = 0.25  # Of a training pass's input.
_EVALUATES = re.compile(r"_?(eval|valid|test$)")


class Passes(NamedTuple):
    """One flag for each span."""

    is_evaluation: Bools  # A pass, or a fetch of the loader that feeds such passes.
    is_occasional: Bools  # A pass that trains, but not in every step.
    is_rollout: Bools  # An occasional pass that collects data for the updates after it.


def is_named_evaluation(place: calls.Place) -> bool:
    return any(_EVALUATES.match(function) for _, function in place.functions[-1:])


def classify_passes(spans: Spans, steps: Steps, rows: Ints) -> Passes:
    """A teacher or a generator runs in every step. Validation runs in no two steps in a row."""
    kind, role = spans.kind, spans.role
    passes = np.flatnonzero(
        (kind == calls.FORWARD) & (rows != NO_STEP) & (spans.start < steps.learns_until)
    )
    update = _latest(kind == calls.UPDATE)[passes]
    after_update = (update >= 0) & (rows[update] == rows[passes])
    after_update &= spans.end[update] <= spans.start[passes]
    in_doubt = after_update | (role[passes] >= calls.INFERENCE)
    is_evaluation, is_occasional, is_rollout = np.zeros((3, len(spans)), bool)
    if not in_doubt.any():
        return Passes(is_evaluation, is_occasional, is_rollout)
    doubted, after_update = passes[in_doubt], after_update[in_doubt]
    backward = _earliest(kind == calls.BACKWARD)[doubted]
    leads_to_backward = (backward < len(spans)) & (
        rows[np.minimum(backward, len(spans) - 1)] == rows[doubted]
    )
    # The first backward pass of a second training loop starts a step, after its forward passes.
    is_next = _earliest(kind != calls.FORWARD)[doubted] == backward
    leads_to_backward |= is_next & (backward < len(spans)) & (role[doubted] == calls.LEARNING)
    routine = _is_routine(_lines(spans)[doubted], rows[doubted])
    occasional = ~routine & after_update & leads_to_backward & (role[doubted] != calls.VALIDATION)
    # Pseudo-labels and adversarial examples come from the trained model in eval mode.
    named = spans.of_calls([is_named_evaluation(each.place) for each in spans.calls])[doubted]
    may_feed = ~named & ~_has_own_loader(spans, doubted, backward)
    feeds = routine & leads_to_backward & may_feed
    rollout = may_feed & ~routine & _collects_data(spans)[spans.call[doubted]]
    occasional |= rollout
    is_rollout[doubted] = rollout
    trains = np.where(role[doubted] == calls.VALIDATION, feeds | rollout, routine | occasional)
    is_evaluation[doubted], is_occasional[doubted] = ~trains, occasional

    # A module without parameters, such as a loss, goes with the pass before it.
    bare = passes[role[passes] == calls.NO_PARAMETERS]
    before = _latest((kind == calls.FORWARD) & (role != calls.NO_PARAMETERS))[bare]
    is_evaluation[bare] = (before >= 0) & is_evaluation[before] & (rows[before] == rows[bare])
    _add_loaders(spans, is_evaluation)
    return Passes(is_evaluation, is_occasional, is_rollout)


def evaluation_seconds(spans: Spans, is_evaluation: Bools, rows: Ints) -> Floats:
    """For each of the flagged spans. The metrics between two passes are evaluation too."""
    start, end = spans.start[is_evaluation], spans.end[is_evaluation]
    seconds, gap = end - start, start - np.append(-np.inf, end[:-1])
    row, call = rows[is_evaluation], spans.call[is_evaluation]
    # All that one loop does is evaluation, however long it takes between two of its calls.
    _, firsts = np.unique(row * len(spans.calls) + call, return_index=True)
    is_repeat = np.ones(len(row), bool)
    is_repeat[firsts] = False
    follows = (row == np.append(NO_STEP, row[:-1])) & (is_repeat | (gap < MAX_GAP_S + 2 * seconds))
    adjacent = (
        np.diff(
            np.cumsum(np.isin(spans.kind, (calls.BACKWARD, calls.UPDATE)))[is_evaluation],
            prepend=-1,
        )
        == 0
    )
    return np.asarray(seconds + np.where(follows & adjacent, np.maximum(gap, 0), 0))


def _lines(spans: Spans) -> Ints:
    """A number for each span's line and owner, whatever its role."""
    lines = [hash((each.place.key, each.owner)) for each in spans.calls]
    return np.asarray(np.unique(lines, return_inverse=True)[1][spans.call])


def _is_routine(line: Ints, row: Ints) -> Bools:
    """Whether the step before or the step after makes the same call."""
    keys = line * (row.max() + 2) + row
    known = np.unique(keys)
    return np.isin(keys - 1, known) | np.isin(keys + 1, known)


def _collects_data(spans: Spans) -> Bools:
    """For each call, whether it acts in a rollout, as a policy does in reinforcement learning.

    Training waits for that data, so such a call has run before the first update. A validation
    may have too, but in eval mode and on whole batches.
    """
    collects = np.zeros(len(spans.calls), bool)
    (updates,) = np.nonzero(spans.kind == calls.UPDATE)
    if not len(updates):
        return collects
    early, update = spans.select(slice(updates[0])), spans.calls[spans.call[updates[0]]].place
    is_pass = early.kind == calls.FORWARD
    trained_size = early.value[is_pass & (early.role == calls.LEARNING)].max(initial=0)
    for number in np.unique(early.call[is_pass & (early.role >= calls.INFERENCE)]):
        call, sizes = spans.calls[number], early.value[early.call == number]
        is_small = sizes.max() < MAX_ROLLOUT_INPUT_SHARE * trained_size
        comes_first = call.place.shares_loop(update) and call.place.compare(update) < 0
        is_in_turn = set(update.loops) <= set(call.place.loops)
        is_acting = is_small or (call.role == calls.INFERENCE and comes_first and not is_in_turn)
        collects[number] = len(sizes) > 1 and is_acting
    return collects


def _has_own_loader(spans: Spans, passes: Ints, backward: Ints) -> Bools:
    """Whether another loader is read between each pass's batch and the next gradient."""
    fetches = spans.kind == calls.FETCH
    owner = np.array([each.owner for each in spans.calls], np.int64)[spans.call]
    latest = _latest(fetches)
    mine, trained = latest[passes], latest[np.minimum(backward, len(spans) - 1)]
    return np.asarray((mine >= 0) & (owner[mine] != owner[trained]))


def _add_loaders(spans: Spans, is_evaluation: Bools) -> None:
    """A loader is an evaluation's if that is what most of its batches go to."""
    kind, role = spans.kind, spans.role
    fetches = np.flatnonzero(kind == calls.FETCH)
    if not len(fetches) or not is_evaluation.any():
        return
    is_model = (kind >= calls.FORWARD) & (kind <= calls.UPDATE)
    is_model &= (kind != calls.FORWARD) | (role != calls.NO_PARAMETERS)
    feeds = np.append(is_evaluation, False)[_earliest(is_model)[fetches]]
    gives_batch = np.isin(role[fetches], (calls.NEXT, calls.FIRST))
    line = _lines(spans)[fetches]
    votes = np.bincount(line, np.where(feeds, 1, -1) * gives_batch)[line] > 0
    # `iter()` and a shutdown may stand on lines of their own, so they go with the nearest batch.
    owners = np.array([each.owner for each in spans.calls], np.int64)[spans.call[fetches]]
    order = np.argsort(owners, kind="stable")
    nearest = np.where(
        role[fetches][order] == calls.ITER,
        np.minimum(_earliest(gives_batch[order]), len(order) - 1),
        _latest(gives_batch[order]),
    )
    is_evaluation[fetches[order]] = votes[order][nearest] & (
        owners[order][nearest] == owners[order]
    )


def _latest(flags: Bools) -> Ints:
    """For each position the last flagged one up to it, or -1."""
    return np.maximum.accumulate(np.where(flags, np.arange(len(flags)), -1))


def _earliest(flags: Bools) -> Ints:
    """For each position the first flagged one from it on, or the length."""
    return len(flags) - 1 - _latest(flags[::-1])[::-1]
