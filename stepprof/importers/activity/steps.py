"""Where the steps are. The surest sign that the trace has is used."""

import re
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from stepprof.importers.activity import vocabulary as words
from stepprof.importers.activity.intervals import Cover, count_between, outermost
from stepprof.importers.activity.model import Activity, Kind
from stepprof.recording.model import OUTSIDE, PROFILER_MARKS, Ints, Table

# Several optimizers may share a batch. Beyond this many updates, a fetch is no longer a step.
MAX_UPDATES_PER_FETCH = 3


class Steps(NamedTuple):
    numbers: Ints
    starts: Ints
    ends: Ints
    thread: int  # the training thread
    source: str

    def rows(self, times: Ints) -> Ints:
        if not len(self.starts):
            return np.full(len(times), OUTSIDE)
        rows = np.searchsorted(self.starts, times, "right") - 1
        return np.where(times < self.ends[rows], rows, OUTSIDE)


def find_steps(activity: Activity) -> Steps:
    ranges = activity.ranges
    labels = ranges.compress(~activity.is_named(ranges, words.OP))
    own = labels[labels["kind"] == Kind.OWN_RANGE]
    return (
        _from_profiler_marks(activity, labels)
        or _from_numbered(activity, own, "stepprof's NVTX ranges")
        or _from_numbered(activity, labels)
        or _from_updates(activity, labels, words.OPTIMIZER_STEP)
        or _from_named(activity, labels)
        or _from_updates(activity, labels, words.OPTIMIZER)
        or _from_fetches(activity, labels)
        or _from_forward_passes(activity, labels)
        or _no_steps(activity)
    )


def _from_profiler_marks(activity: Activity, labels: Table) -> Steps | None:
    marks = activity.named(labels, words.PROFILER_STEP)
    if not len(marks):
        return None
    marks = marks[marks["thread"] == _commonest_thread(marks)]
    numbers = np.array([int(activity.names[name].split("#")[1]) for name in marks["name"]])
    # Only the profiler itself runs between two marks, so each keeps its own length.
    ends = np.minimum(marks["end"], _next_starts(marks))
    return Steps(numbers, marks["start"], ends, int(marks["thread"][0]), PROFILER_MARKS)


def _from_numbered(activity: Activity, labels: Table, source: str = "") -> Steps | None:
    series: dict[str, dict[int, int]] = defaultdict(dict)
    for index, name in activity.names_in(labels).items():
        if match := words.NUMBERED_STEP.match(name):
            series[re.sub(r"\d+", "N", match[1])][index] = int(match[2])
    best_first = sorted(series, key=lambda s: (bool(words.NOT_TRAINING.search(s)), -len(series[s])))
    for stem in best_first:
        marks = _on_one_thread(labels[np.isin(labels["name"], list(series[stem]))])
        if source or (len(series[stem]) > 1 and _hold_passes(activity, labels, marks)):
            numbers = np.array([series[stem][name] for name in marks["name"].tolist()])
            ends = _next_starts(marks)
            skips = np.flatnonzero(np.diff(numbers) > 1)  # unmarked steps lie between these
            ends[skips] = marks["end"][skips]
            source = source or f'the ranges "{stem.lstrip("#[ ")} N"'
            return Steps(numbers, marks["start"], ends, int(marks["thread"][0]), source)
    return None


def _from_named(activity: Activity, labels: Table) -> Steps | None:
    candidates = activity.named(labels, words.NAMED_STEP)
    for name, text in activity.names_in(candidates).items():
        marks = _on_one_thread(candidates[candidates["name"] == name])
        if len(marks) > 1 and _hold_passes(activity, labels, marks):
            return _unnumbered(marks["start"], marks, int(marks["end"][-1]), f'the ranges "{text}"')
    return None


def _hold_passes(activity: Activity, labels: Table, marks: Table) -> bool:
    """False for a "step" that stands beside the forward passes: that is the optimizer's."""
    passes = activity.named(labels, words.FORWARD)
    return not len(passes) or bool(Cover.of(marks).holds(passes["start"]).any())


def _from_updates(activity: Activity, labels: Table, pattern: re.Pattern[str]) -> Steps | None:
    updates = _on_one_thread(activity.named(labels, pattern))
    if not len(updates):
        return None
    ends = _cycle_ends(activity, labels, updates)
    fetches = _fetches(activity, labels)
    fetches = fetches["start"][fetches["thread"] == updates["thread"][0]]
    # The first fetch after an update opens a step, so that micro-batches stay together.
    cycles, firsts = np.unique(np.searchsorted(ends, fetches, "right"), return_index=True)
    starts = fetches[firsts[cycles < len(ends)]]
    if len(starts) * MAX_UPDATES_PER_FETCH >= len(ends):
        # No fetch closes the last step: allow it the others' usual time after the update.
        tails = starts[1:] - ends[np.searchsorted(ends, starts[1:], "right") - 1]
        end = int(ends[-1]) + (int(np.median(tails)) if len(tails) else 0)
        end = min(end, activity.end, *fetches[fetches >= ends[-1]][:1].tolist())
        return _unnumbered(starts, updates, end, "the loader's and the optimizer's ranges")
    starts = np.concatenate([[_first_start(activity, labels, updates)], ends[:-1]])
    return _unnumbered(starts, updates, int(ends[-1]), "the optimizer's ranges")


def _cycle_ends(activity: Activity, labels: Table, updates: Table) -> Ints:
    """When each cycle of updates ended, however many optimizers take part in one."""
    passes = activity.is_named(labels, words.AUTOGRAD) | activity.is_named(labels, words.BACKWARD)
    closes = np.ones(len(updates), bool)
    closes[:-1] = updates["name"][1:] == updates["name"][0]
    if passes.any():
        between = count_between(labels["start"][passes], updates["end"][:-1], updates["start"][1:])
        closes[:-1] &= between > 0
    ends: Ints = updates["end"][closes]
    return ends


def _first_start(activity: Activity, labels: Table, updates: Table) -> int:
    """The first forward pass where it is marked, which leaves the program's setup out."""
    for spans in (activity.named(labels, words.FORWARD), activity.ranges):
        if len(spans) and spans["start"][0] <= updates["start"][0]:
            return int(spans["start"][0])
    return 0


def _from_fetches(activity: Activity, labels: Table) -> Steps | None:
    """With no optimizer, a step is a turn of the loop."""
    fetches = _on_one_thread(_fetches(activity, labels))
    if len(fetches) < 2:
        return None
    # A fetch that no work follows found the loader empty, or has another loader's beside it.
    work = [activity.named(activity.ranges, words.OP)["start"], activity.runtime["start"]]
    following = np.append(fetches["start"][1:], activity.end)
    used = count_between(np.sort(np.concatenate(work)), fetches["end"], following) > 0
    if used.sum() < 2:
        return None
    last = np.flatnonzero(used)[-1]
    starts = fetches["start"][np.append(True, used[:last]).nonzero()]
    end = following[last] if last + 1 < len(fetches) else _usual_end(activity, fetches[used])
    return _unnumbered(starts, fetches, int(end), "the loader's ranges")


def _from_forward_passes(activity: Activity, labels: Table) -> Steps | None:
    passes = _on_one_thread(activity.named(labels, words.FORWARD))
    if len(passes) < 2:
        return None
    return _unnumbered(passes["start"], passes, _usual_end(activity, passes), "the forward ranges")


def _usual_end(activity: Activity, marks: Table) -> int:
    """Nothing closes the last turn: allow it the others' usual time after the mark."""
    rest = int(np.median(marks["start"][1:] - marks["end"][:-1]))
    return min(int(marks["end"][-1]) + rest, activity.end)


def _no_steps(activity: Activity) -> Steps:
    nothing = np.zeros(0, np.int64)
    host = activity.ranges if len(activity.ranges) else activity.runtime
    return Steps(nothing, nothing, nothing, int(host["thread"][0]) if len(host) else 0, "")


def _fetches(activity: Activity, labels: Table) -> Table:
    fetches = activity.named(labels, words.LOADER_FETCH)
    return fetches if len(fetches) else activity.named(labels, words.DATA)


def _unnumbered(starts: Ints, marks: Table, end: int, source: str) -> Steps:
    ends = np.append(starts[1:], max(end, starts[-1]))
    return Steps(np.arange(len(starts)), starts, ends, int(marks["thread"][0]), source)


def _next_starts(marks: Table) -> Ints:
    """A step lasts until the next begins: a stall often comes after the marked block."""
    return np.append(marks["start"][1:], marks["end"][-1])


def _commonest_thread(spans: Table) -> int:
    return int(np.bincount(spans["thread"]).argmax())


def _on_one_thread(spans: Table) -> Table:
    return outermost(spans[spans["thread"] == _commonest_thread(spans)]) if len(spans) else spans
