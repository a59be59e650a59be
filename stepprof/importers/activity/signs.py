"""What a trace's ranges say about its steps, described as spans. The surest sign comes first."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from stepprof.importers.activity import vocabulary as words
from stepprof.importers.activity.intervals import (
    Cover,
    commonest_thread,
    count_between,
    on_one_thread,
    seconds,
)
from stepprof.importers.activity.model import Activity, Kind
from stepprof.importers.activity.spans import Description, Series, call_of, instants, lasting, merge
from stepprof.recording.model import PROFILER_MARKS, Bools, Ints, Rows
from stepprof.steps import calls
from stepprof.steps.spans import Spans

# Several optimizers may share a batch. Beyond this many updates, a fetch is no longer a step.
MAX_UPDATES_PER_FETCH = 3


def describe_signs(activity: Activity) -> Iterator[Description]:
    labels = activity.ranges.compress(~activity.is_named(activity.ranges, words.OP))
    own = labels[labels["kind"] == Kind.OWN_RANGE]
    yield from _profiler_marks(activity, labels)
    yield from _numbered_ranges(activity, own, "stepprof's NVTX ranges")
    yield from _numbered_ranges(activity, labels)
    yield from _updates(activity, labels, words.OPTIMIZER_STEP)
    yield from _named_ranges(activity, labels)
    yield from _updates(activity, labels, words.OPTIMIZER)
    yield from _fetches_alone(activity, labels)
    yield from _forward_passes(activity, labels)


def _profiler_marks(activity: Activity, labels: Rows) -> Iterator[Description]:
    marks = activity.named(labels, words.PROFILER_STEP)
    if len(marks):
        marks = marks[marks["thread"] == commonest_thread(marks)]
        numbers = np.array([int(activity.names[name].split("#")[1]) for name in marks["name"]])
        # Only the profiler itself runs between two marks, and that is no part of a step.
        yield _announced(activity, marks, numbers, True, PROFILER_MARKS)


def _numbered_ranges(activity: Activity, labels: Rows, source: str = "") -> Iterator[Description]:
    series: dict[str, dict[int, int]] = defaultdict(dict)
    for index, name in activity.names_in(labels).items():
        if match := words.NUMBERED_STEP.match(name):
            series[re.sub(r"\d+", "N", match[1])][index] = int(match[2])
    best_first = sorted(series, key=lambda s: (bool(words.NOT_TRAINING.search(s)), -len(series[s])))
    for stem in best_first:
        marks = on_one_thread(labels[np.isin(labels["name"], list(series[stem]))])
        if source or (len(series[stem]) > 1 and _hold_passes(activity, labels, marks)):
            numbers = np.array([series[stem][name] for name in marks["name"].tolist()])
            # A stall often comes after the marked block, so the time up to the next range counts,
            # unless the numbers show that unmarked steps lie between the two.
            skips = np.diff(numbers) > 1
            named = f'the ranges "{stem.lstrip("#[ ")} N"'
            yield _announced(activity, marks, numbers, skips, source or named)


def _named_ranges(activity: Activity, labels: Rows) -> Iterator[Description]:
    candidates = activity.named(labels, words.NAMED_STEP)
    for name, text in activity.names_in(candidates).items():
        marks = on_one_thread(candidates[candidates["name"] == name])
        if len(marks) > 1 and _hold_passes(activity, labels, marks):
            yield _announced(activity, marks, np.arange(len(marks)), False, f'the ranges "{text}"')


def _hold_passes(activity: Activity, labels: Rows, marks: Rows) -> bool:
    """False for a "step" that stands beside the forward passes: that is the optimizer's."""
    passes = activity.named(labels, words.FORWARD)
    return not len(passes) or bool(Cover.of(marks).holds(passes["start"]).any())


def _announced(
    activity: Activity, marks: Rows, numbers: Ints, is_pause: Bools | bool, source: str
) -> Description:
    """`is_pause` says of each gap between two marks whether it belongs to no step."""
    paused = marks[np.append(is_pause & (marks["end"][:-1] < marks["start"][1:]), True)]
    # A pause ends only a step that started before it, and a mark may have no length.
    pauses = np.maximum(seconds(paused["end"]), np.nextafter(seconds(paused["start"]), np.inf))
    series = [
        instants(call_of(calls.NUMBERED, name=source), marks["start"])._replace(value=numbers),
        instants(call_of(calls.DONE), paused["end"]),
        Series([call_of(calls.PAUSE)], pauses, pauses),
    ]
    return Description(merge(series, activity.end), int(marks["thread"][0]))


def _updates(activity: Activity, labels: Rows, pattern: re.Pattern[str]) -> Iterator[Description]:
    updates = on_one_thread(activity.named(labels, pattern))
    if not len(updates):
        return
    thread = int(updates["thread"][0])
    ends = updates["end"][_is_last_optimizer(activity, labels, updates)]
    fetches = fetches_in(activity, labels)
    fetches = fetches[fetches["thread"] == thread]
    if len(fetches) and fetches["start"][0] < ends[-1]:
        spans = _fed_updates(activity, fetches, ends)
        source = "the loader's and the optimizer's ranges"
        enough = math.ceil(len(ends) / MAX_UPDATES_PER_FETCH)
        yield Description(spans, thread, source, min_steps=enough)
    series = [first_work(activity, updates), instants(call_of(calls.UPDATE), ends)]
    yield Description(merge(series, activity.end), thread, "the optimizer's ranges", "optimizer")


def _is_last_optimizer(activity: Activity, labels: Rows, updates: Rows) -> Bools:
    """Optimizers that take turns make one update together, which the last of them completes."""
    passes = activity.is_named(labels, words.AUTOGRAD) | activity.is_named(labels, words.BACKWARD)
    is_last = np.ones(len(updates), bool)
    is_last[:-1] = updates["name"][1:] == updates["name"][0]
    if passes.any():
        between = count_between(labels["start"][passes], updates["end"][:-1], updates["start"][1:])
        is_last[:-1] &= between > 0
    return is_last


def _fed_updates(activity: Activity, fetches: Rows, ends: Ints) -> Spans:
    """The fetches, and the updates that end at `ends`, as far as the trace holds both."""
    ends = ends[ends > fetches["start"][0]]
    is_used = fetches["start"] < ends[-1]
    until = int(fetches["start"][~is_used].min(initial=activity.end))
    fetches = fetches[is_used]
    # An optimizer that updates twice starts a new step. Updates that share a batch must not, so
    # the k-th since the last fetch is given to the k-th optimizer.
    fetched = np.searchsorted(fetches["start"], ends)
    owners = np.arange(len(ends)) - np.searchsorted(fetched, fetched)
    optimizers = [call_of(calls.UPDATE, owner) for owner in range(owners.max() + 1)]
    series = [
        lasting(call_of(calls.FETCH), fetches),
        # The fetches before the first update are its micro-batches, and not turns of their own.
        instants(call_of(calls.BACKWARD, role=calls.ACCUMULATES), fetches["start"][:1]),
        # A closure may fetch inside an update, so only the update's last nanosecond is given.
        Series(optimizers, seconds(ends - 1), seconds(ends), owners),
    ]
    return merge(series, until)


def _fetches_alone(activity: Activity, labels: Rows) -> Iterator[Description]:
    fetches = on_one_thread(fetches_in(activity, labels))
    if len(fetches) < 2:
        return
    # A fetch that no work follows found the loader empty, or has another loader's beside it.
    work = [activity.named(activity.ranges, words.OP)["start"], activity.runtime["start"]]
    following = np.append(fetches["start"][1:], activity.end)
    is_used = count_between(np.sort(np.concatenate(work)), fetches["end"], following) > 0
    if is_used.sum() < 2:
        return
    count = np.flatnonzero(is_used)[-1] + 1
    # The fetch after such a one carries on the same wait, as the first after an `iter()` does.
    carries_on = np.append(False, ~is_used[: count - 1])
    series = [
        lasting(call_of(calls.FETCH), fetches[:count][~carries_on]),
        lasting(call_of(calls.FETCH, role=calls.FIRST), fetches[:count][carries_on]),
        instants(call_of(calls.LEAVE), fetches["start"][count : count + 1]),
    ]
    yield Description(merge(series, activity.end), int(fetches["thread"][0]), "the loader's ranges")


def _forward_passes(activity: Activity, labels: Rows) -> Iterator[Description]:
    passes = on_one_thread(activity.named(labels, words.FORWARD))
    if len(passes) > 1:
        spans = merge([lasting(call_of(calls.FORWARD), passes)], activity.end)
        yield Description(spans, int(passes["thread"][0]), "the forward ranges")


def fetches_in(activity: Activity, ranges: Rows) -> Rows:
    fetches = activity.named(ranges, words.LOADER_FETCH)
    return fetches if len(fetches) else activity.named(ranges, words.DATA)


def first_work(activity: Activity, updates: Rows) -> Series:
    """What leads to the first update. A marked forward pass leaves the program's setup out."""
    passes = activity.named(activity.ranges, words.FORWARD)
    for spans in (passes, activity.ranges):
        if len(spans) and spans["start"][0] <= updates["start"][0]:
            return instants(call_of(calls.FORWARD), spans["start"][:1])
    return instants(call_of(calls.FORWARD), np.zeros(1, np.int64))
