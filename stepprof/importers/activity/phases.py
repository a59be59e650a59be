"""What the training thread was doing at each moment."""

import re
from dataclasses import dataclass

import numpy as np

from stepprof.importers.activity import vocabulary as words
from stepprof.importers.activity.intervals import Cover, count_between, distinct, holders, outermost
from stepprof.importers.activity.model import NONE, NS, Activity, Kind
from stepprof.importers.activity.steps import Steps
from stepprof.recording.model import OUTSIDE, PHASES, Bools, Floats, Ints, Rows

OTHER = PHASES.index("other")
_SEED_DRAW = re.compile(r"^aten::random_$")
_SAMPLER_OPS = 4  # the seeds and the shuffle; more than that is the program at work


@dataclass
class Phases:
    names: list[str]  # PHASES, then the user's own
    layers: list[tuple[str, Cover]]  # a later layer hides an earlier one
    loader_starts: Cover

    def at(self, times: Ints) -> Ints:
        phases = np.full(len(times), OTHER)
        for name, cover in self.layers:
            phases[cover.holds(times)] = self.names.index(name)
        return phases

    def holds(self, name: str, times: Ints) -> Bools:
        found: Bools = self.at(times) == self.names.index(name)
        return found

    def cuts(self, steps: Steps) -> Ints:
        """Every moment at which the phase or the step may change."""
        edges = [edge for _, cover in self.layers for edge in (cover.starts, cover.ends)]
        return distinct(steps.starts, steps.ends, *edges)

    def seconds(self, steps: Steps) -> dict[str, Floats]:
        cuts = self.cuts(steps)
        rows = steps.rows(cuts[:-1])
        inside = rows != OUTSIDE
        sums = np.zeros((len(self.names), len(steps.starts)))
        np.add.at(sums, (self.at(cuts[:-1])[inside], rows[inside]), np.diff(cuts)[inside] * NS)
        return dict(zip(self.names, sums, strict=True)) if sums[:OTHER].any() else {}


def find_phases(activity: Activity, ops: Rows, thread: int, evaluation: Rows) -> Phases:
    """`ops` are the outermost ops of all threads."""
    ranges = activity.ranges
    labels = ranges.compress((ranges["thread"] == thread) & ~activity.is_named(ranges, words.OP))
    functions = activity.functions.compress(activity.functions["thread"] == thread)
    ops = ops.compress(ops["thread"] == thread)

    def marked(*patterns: re.Pattern[str]) -> Cover:
        return Cover.of(*(activity.named(labels, pattern) for pattern in patterns))

    nodes = outermost(activity.named(ranges, words.AUTOGRAD))
    passes = _backward_passes(nodes, ops)
    backward = Cover.of(
        marked(words.BACKWARD), passes, activity.named(functions, words.BACKWARD_FUNCTION)
    )
    forward = marked(words.FORWARD) or Cover.of(
        marked(words.WRAPPER_FORWARD),
        _forward_passes(activity, passes, thread)
        or activity.named(functions, words.MODULE_FUNCTION),
    )
    loader_starts = _loader_starts(activity, ops, activity.named(labels, words.LOADER_FETCH))
    own = _own_phases(activity, labels)
    updates = marked(words.OPTIMIZER, words.OPTIMIZER_STEP)
    in_closures = forward.without(forward.without(_closures(updates, backward)))
    layers = [
        ("forward", forward),
        ("optimizer", Cover.of(updates.without(in_closures), marked(words.ZERO_GRAD))),
        ("backward", backward),  # above the optimizer, which may run it in a closure
        ("data", Cover.of(marked(words.DATA, words.LOADER_FETCH), loader_starts)),
        ("other", Cover.of(evaluation)),  # its loader and its passes are not training's
        *own,
    ]
    return Phases([*PHASES, *(name for name, _ in own)], layers, loader_starts)


def _closures(updates: Cover, backward: Cover) -> Cover:
    """From an update's start to the last backward pass that begins in it, as under Lightning."""
    last = np.append(0, backward.starts)[np.searchsorted(backward.starts, updates.ends)]
    return Cover(updates.starts, last)


def _backward_passes(nodes: Rows, ops: Rows) -> Cover:
    """Autograd's nodes, joined wherever the training thread ran no op of its own between them."""
    busy = Cover.of(nodes)
    own = ops["start"][holders(nodes, ops) == NONE]
    joined = count_between(own, busy.ends[:-1], busy.starts[1:]) == 0
    return Cover.of(busy, Cover(busy.ends[:-1][joined], busy.starts[1:][joined]))


def _forward_passes(activity: Activity, backward: Cover, thread: int) -> Cover:
    """From the op that made a backward pass's oldest node to the start of that pass."""
    ranges = activity.ranges
    numbered = ranges.compress(ranges["link"] >= 0)
    inside = backward.holds(numbered["start"])
    makers = outermost(numbered.compress(~inside & (numbered["thread"] == thread)))
    made = numbered.compress(inside & activity.is_named(numbered, words.AUTOGRAD))
    if not len(makers) or not len(made):
        return Cover.of()
    oldest = np.full(len(backward), np.iinfo(np.int64).max)
    np.minimum.at(oldest, np.searchsorted(backward.ends, made["start"], "right"), made["link"])
    # Ops that make no node show the number that the next node will get, so the last one made it.
    first = np.searchsorted(np.maximum.accumulate(makers["link"]), oldest, "right") - 1
    starts = makers["start"][np.maximum(first, 0)]
    return Cover(np.maximum(starts, np.append(0, backward.ends[:-1])), backward.starts)


def _loader_starts(activity: Activity, ops: Rows, fetches: Rows) -> Cover:
    """iter() has no range, but it draws a seed with `random_` just before the first fetch."""
    draws = activity.named(ops, _SEED_DRAW)["start"]
    draws = draws[~Cover.of(fetches).holds(draws)]
    following, firsts = np.unique(np.searchsorted(fetches["start"], draws), return_index=True)
    draws = draws[firsts[following < len(fetches)]]
    fetches_after = fetches[following[following < len(fetches)]]
    if len(draws) > max(1, len(fetches) // 2):  # the program's own draws, made in every step
        return Cover.of()
    launches = activity.named(activity.runtime, words.LAUNCH)["start"]
    computing = ops["start"][~activity.is_named(ops, words.NO_COMPUTE_OP)]
    work = np.sort(np.concatenate([launches, computing]))
    direct = count_between(work, draws, fetches_after["start"]) <= _SAMPLER_OPS
    return Cover(np.where(direct, draws, fetches_after["start"]), fetches_after["end"])


def _own_phases(activity: Activity, labels: Rows) -> list[tuple[str, Cover]]:
    """The ranges of `stepprof.phase`, the shortest last: it is the likeliest to be inside."""
    own = labels[labels["kind"] == Kind.OWN_RANGE]
    covers = [
        (name, Cover.of(own[own["name"] == index]))
        for index, name in activity.names_in(own).items()
        if name not in PHASES and not words.NUMBERED_STEP.match(name)
    ]
    return sorted(covers, key=lambda layer: -layer[1].total)
