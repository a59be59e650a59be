"""Arithmetic on spans of time: unions, overlaps and nesting."""

from array import array
from typing import NamedTuple

import numpy as np

from stepprof.importers.activity.model import NONE, NS
from stepprof.recording.model import Bools, Floats, Ints, Rows

# Each thread gets a stretch of one number line, so one sort or search serves all threads.
LONGEST_TRACE_NS = 1 << 48  # 78 hours
MAX_THREADS = 1 << 14


class Cover:
    """A union of intervals."""

    def __init__(self, starts: Ints, ends: Ints) -> None:
        order = np.flatnonzero(ends > starts)
        order = order[np.argsort(starts[order], kind="stable")]
        starts, reach = starts[order], np.maximum.accumulate(ends[order])
        opens = np.ones(len(starts), bool)
        opens[1:] = starts[1:] > reach[:-1]
        self.starts: Ints = starts[opens]
        self.ends: Ints = reach[np.roll(opens, -1)]
        self._before = np.concatenate([[0], np.cumsum(self.ends - self.starts)])

    @classmethod
    def of(cls, *parts: "Rows | Cover") -> "Cover":
        starts = [p.starts if isinstance(p, Cover) else p["start"] for p in parts]
        ends = [p.ends if isinstance(p, Cover) else p["end"] for p in parts]
        nothing = np.zeros(0, np.int64)
        return cls(np.concatenate([nothing, *starts]), np.concatenate([nothing, *ends]))

    def __len__(self) -> int:
        return len(self.starts)

    @property
    def total(self) -> int:
        return int(self._before[-1])

    def within(self, starts: Ints, ends: Ints) -> Ints:
        """How much of each interval is covered."""
        covered: Ints = np.maximum(self._until(ends) - self._until(starts), 0)
        return covered

    def holds(self, times: Ints) -> Bools:
        return np.searchsorted(self.starts, times, "right") > np.searchsorted(
            self.ends, times, "right"
        )

    def without(self, other: "Cover") -> "Cover":
        cuts = distinct(self.starts, self.ends, other.starts, other.ends)
        kept = self.holds(cuts[:-1]) & ~other.holds(cuts[:-1])
        return Cover(cuts[:-1][kept], cuts[1:][kept])

    def _until(self, times: Ints) -> Ints:
        begun = np.searchsorted(self.starts, times, "right")
        still_to_run = np.maximum(np.concatenate([[0], self.ends])[begun] - times, 0)
        covered: Ints = self._before[begun] - still_to_run
        return covered


class Nesting(NamedTuple):
    """Which span is innermost at each moment. Indexes are into the spans given to `nest`."""

    changes: Ints  # thread times
    owners: Ints  # from each change on
    parents: Ints

    def at(self, times: Ints) -> Ints:
        return self.owners[np.searchsorted(self.changes, times, "right") - 1]


def distinct(*times: Ints) -> Ints:
    """Sorted. Much faster than np.unique on runs that are sorted already."""
    merged = np.sort(np.concatenate(times), kind="stable")
    return np.concatenate([merged[:1], merged[1:][np.diff(merged) > 0]])


def seconds(nanoseconds: Ints) -> Floats:
    return np.asarray(nanoseconds * NS, np.float64)


def thread_time(threads: Ints | int, times: Ints) -> Ints:
    shifted: Ints = np.asarray(threads, np.int64) * LONGEST_TRACE_NS + times
    return shifted


def middles(spans: Rows) -> Ints:
    """Thread times. Rounded clocks blur a span's edges, so its middle decides what holds it."""
    return thread_time(spans["thread"], (spans["start"] + spans["end"]) // 2)


def by_thread(spans: Rows) -> Rows:
    return spans.take(np.argsort(spans["thread"], kind="stable"))


def in_time_order(spans: Rows) -> Rows:
    return spans.take(np.lexsort((-spans["end"], spans["start"])))


def outermost(spans: Rows) -> Rows:
    """Those inside no other on their thread, sorted by thread and then by time."""
    spans = by_thread(spans)
    reach = np.maximum.accumulate(thread_time(spans["thread"], spans["end"]))
    outer = np.ones(len(spans), bool)
    outer[1:] = middles(spans)[1:] > reach[:-1]
    return spans.compress(outer)


def commonest_thread(spans: Rows) -> int:
    return int(np.bincount(spans["thread"]).argmax())


def on_one_thread(spans: Rows) -> Rows:
    """The outermost of those on the thread that has the most."""
    return outermost(spans[spans["thread"] == commonest_thread(spans)]) if len(spans) else spans


def holders(outer: Rows, spans: Rows) -> Ints:
    """For each span the index of the one in `outer` (from `outermost`) that holds it, or NONE."""
    if not len(outer):
        return np.full(len(spans), NONE)
    times = middles(spans)
    found = np.searchsorted(thread_time(outer["thread"], outer["start"]), times, "right") - 1
    return np.where(times <= thread_time(outer["thread"], outer["end"])[found], found, NONE)


def count_between(times: Ints, starts: Ints, ends: Ints) -> Ints:
    """How many of the sorted `times` lie in each interval."""
    counts: Ints = np.searchsorted(times, ends) - np.searchsorted(times, starts)
    return counts


def nest(spans: Rows) -> Nesting:
    """`spans` are sorted by thread and then by time. They need not nest perfectly."""
    starts = thread_time(spans["thread"], spans["start"]).tolist()
    ends = thread_time(spans["thread"], spans["end"]).tolist()
    last = (1 << 63) - 1
    changes, owners, parents = array("q", [-1]), array("q", [NONE]), array("q")
    running = [NONE]
    for index, (start, end) in enumerate(zip([*starts, last], [*ends, last], strict=True)):
        while len(running) > 1 and ends[running[-1]] <= (start + end) // 2:
            changes.append(min(ends[running.pop()], start))
            owners.append(running[-1])
        parents.append(running[-1])
        running.append(index)
        changes.append(start)
        owners.append(index)
    return Nesting(
        np.maximum.accumulate(np.array(changes[:-1], np.int64)),
        np.array(owners[:-1], np.int64),
        np.array(parents[:-1], np.int64),
    )
