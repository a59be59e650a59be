"""Changes for Python's collector and for the allocators."""

import numpy as np

from stepprof.analysis.changes.change import Change, for_cause
from stepprof.analysis.changes.facts import Facts
from stepprof.recording.model import Event

MIN_COLLECTING_SHARE = 0.01  # Of the steps' time.
MIN_SET_UP_SHARE = 0.5
FULL_SHARE = 0.1  # Of the longest collection, for another to be a full one too.
FIRST_GROWTH_RATIO = 1.25  # Python collects in full when the heap has grown by a quarter.


def _collections(facts: Facts) -> list[Event]:
    """Only the long ones are events. Those go through the whole heap."""
    rows = set(facts.rows.tolist())
    return [each for each in facts.run.timeline.events if each.kind == "gc" and each.row in rows]


def _collects_much(facts: Facts) -> bool:
    if facts.cause is not None:
        return facts.cause == "gc"
    run, rows = facts.run, facts.rows
    return bool(run.counter("gc_s")[rows].sum() > MIN_COLLECTING_SHARE * run.duration[rows].sum())


def is_collector_called(facts: Facts) -> bool:
    events = _collections(facts)
    return sum(each.seconds * (1 if each.detail == "called" else -1) for each in events) > 0


def _needs_freezing(facts: Facts) -> bool:
    """It spares only full collections, and only the objects that were there at the start."""
    seconds = np.array([each.seconds for each in _collections(facts)])
    if facts.setting("gc_frozen") or not len(seconds) or not _collects_much(facts):
        return False
    least_s = FULL_SHARE * seconds.max()
    events = [each for each in facts.run.timeline.events if each.kind == "gc" and each.row >= 0]
    first_s = next(each.seconds for each in events if each.seconds >= least_s)
    of_set_up_s = np.minimum(seconds[seconds >= least_s], first_s / FIRST_GROWTH_RATIO).sum()
    return bool(of_set_up_s > MIN_SET_UP_SHARE * facts.run.counter("gc_s")[facts.rows].sum())


def _word_threshold(facts: Facts) -> str:
    threshold = max(100 * facts.setting("gc_threshold", 0), 100_000)
    return (
        f"call gc.set_threshold({threshold:_}), so that it runs far less often, or keep fewer "
        "Python objects alive (arrays in place of lists)."
    )


def _word_peak(facts: Facts) -> str:
    fix = "lower the peak, with a smaller batch or fewer distinct shapes"
    if facts.setting("expandable_segments"):
        return f"{fix}."
    return f"{fix}, or set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True against fragmentation."


NO_GC_CALL = Change(
    "no_gc_call",
    lambda facts: _collects_much(facts) and is_collector_called(facts),
    lambda _: "remove the gc.collect() call, or make it rarer.",
)
GC_FREEZE = Change(
    "gc_freeze",
    _needs_freezing,
    lambda _: "call gc.freeze() once set-up is done, so that collections skip what it made.",
)
GC_THRESHOLD = Change(
    "gc_threshold",
    lambda facts: _collects_much(facts) and not is_collector_called(facts),
    _word_threshold,
)
NO_EMPTY_CACHE = for_cause(
    "no_empty_cache",
    "allocator",
    "remove the empty_cache() call: PyTorch reuses the memory it has cached.",
)
KEEP_LESS = for_cause(
    "keep_less",
    "allocator",
    "find what is kept from step to step (a list of tensors or of losses with their graphs), "
    "or allocate the largest buffer once.",
)
LOWER_PEAK = Change("lower_peak", lambda facts: facts.cause == "allocator", _word_peak)
REUSE_BUFFER = for_cause(
    "reuse_buffer", "allocator", "allocate the buffer once and reuse it (out=, copy_)."
)
CHANGES = [NO_GC_CALL, GC_FREEZE, GC_THRESHOLD, NO_EMPTY_CACHE, KEEP_LESS, LOWER_PEAK, REUSE_BUFFER]
