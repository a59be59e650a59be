"""Books a device's time from its raw events: when it worked, and what each sync cost.

An event's *lag* is how long after it was recorded the device reached it. The lag before a sync is
that sync's wait, and no lag means that the device was idle. An *interval* runs from one event to
the next.
"""

import copy
from typing import Any, NamedTuple

import numpy as np

from stepprof.recording import format
from stepprof.recording.model import Bools, Floats, Ints, Rows
from stepprof.recording.records import Contents

CAUGHT_UP_S = 50e-6  # An idle device needs about this long to reach an event.
# A device that keeps up with the host still ends a phase behind by its last kernel or two.
LAST_KERNELS_SHARE, LAST_KERNELS_S = 0.05, 0.001


class Intervals(NamedTuple):
    """Seconds in the interval that begins at each event."""

    span: Floats  # On the device's clock, with its idling.
    busy: Floats
    sure: Floats  # In this part the device certainly worked.
    waited: Floats  # The part of the event's call that waited for earlier work.


def with_device_time_booked(contents: Contents) -> Contents:
    """A copy with the tables and notes that capture itself wrote up to format 2."""
    events = contents.tables["device_events"]
    if not len(events):
        return contents
    events = events[np.argsort(events["time"], kind="stable")]
    intervals, tables = _measure(events), contents.tables
    calls = _calls(events, intervals, tables["calls"].dtype)
    booked = copy.copy(contents)
    booked.tables = tables | {
        "device_work": _work(events, intervals, tables["device_work"].dtype),
        "device_collectives": _collectives(events, intervals, tables["device_collectives"].dtype),
        "calls": np.concatenate([calls, tables["calls"]]),
    }
    booked.notes = contents.notes.copy()
    sketches = (_sketch(events, intervals, *note) for note in contents.notes["sketched_step"])
    booked.notes["sketch"] = [each for each in sketches if each is not None]
    return booked


def _measure(events: Rows) -> Intervals:
    lag = events["lag_s"].astype(float)
    has_end = np.append(events["flags"][1:] & format.FIRST_OF_CLOCK == 0, False)
    span = np.maximum(np.append(np.diff(events["time"] + lag), 0), 0) * has_end
    # The device surely worked from an event until it got there. On its own clock, only the work
    # before the interval's end, and before the events that were folded away, lies in the interval.
    behind_s, parts = np.append(lag[1:], 0) + events["folded_lag_s"], events["folded"] + 1.0
    sure = np.minimum(span, behind_s)
    last_kernels_s = np.minimum(LAST_KERNELS_SHARE * span, LAST_KERNELS_S * parts)
    is_behind = behind_s > np.maximum(CAUGHT_UP_S * parts, last_kernels_s)
    busy = np.where(is_behind & np.isin(events["phase"], format.MODEL_PHASES), span, sure)
    return Intervals(span, busy, sure, np.minimum(lag + events["later_wait_s"], events["call_s"]))


def _work(events: Rows, intervals: Intervals, dtype: Any) -> Rows:
    """A row for each stretch of one phase in one step. A last one of no length ends the others."""
    phase, starts_step = events["phase"], _starts_step(events)
    is_first = events["flags"] & format.FIRST_OF_CLOCK > 0
    begins = is_first | starts_step | np.append(True, phase[1:] != phase[:-1])
    begins[-1] = True
    firsts = np.flatnonzero(begins)
    # Work that is queued between two steps' calls is waited for in the later step, and goes to it.
    # But where no event marks the end of a step's own work, the next step's first one does.
    after_work = np.append(True, starts_step[:-1] | np.isin(phase[:-1], format.MODEL_PHASES))
    earlier_s = np.where(starts_step & (after_work | is_first), events["step_age_s"], 0)[firsts]
    lag = events["lag_s"][firsts]
    work = np.zeros(len(firsts), dtype)
    work["time"], work["phase"] = events["time"][firsts] - earlier_s, phase[firsts]
    work["lag_s"] = np.where(lag > CAUGHT_UP_S, lag + earlier_s, lag)
    for name, seconds in zip(("span_s", "busy_s", "sure_s"), intervals, strict=False):
        work[name] = np.add.reduceat(seconds, firsts)
    return work


def _calls(events: Rows, intervals: Intervals, dtype: Any) -> Rows:
    """A row for each site in each step."""
    rows, steps = np.flatnonzero(events["calls"]), np.cumsum(_starts_step(events).astype(np.int64))
    keys = steps[rows] << 32 | events["site"][rows]
    _, firsts, which = np.unique(keys, return_index=True, return_inverse=True)
    calls = np.zeros(len(firsts), dtype)
    calls["time"], calls["site"] = events["time"][rows[firsts]], events["site"][rows[firsts]]
    columns = {
        "count": events["calls"],
        "seconds": events["call_s"],
        "bytes": events["bytes"],
        "waited_s": intervals.waited,
        "idle_s": _idling_after_waits(events, intervals, steps),
    }
    for name, column in columns.items():
        calls[name] = np.bincount(which, column[rows], len(calls))
    return calls[np.argsort(calls["time"], kind="stable")]


def _idling_after_waits(events: Rows, intervals: Intervals, steps: Ints) -> Floats:
    """Without a sync the host would be ahead by its wait, and hide that much idling.

    The latest wait is matched first. One that is left after the following step stays unmatched.
    """
    waited, matched = intervals.waited, np.zeros(len(events))
    if not waited.any():
        return matched
    # The part of a call that is no wait is already its own cost.
    idle = np.maximum(intervals.span - intervals.busy - (events["call_s"] - waited), 0)
    firsts = np.flatnonzero((waited > 0) | _starts_step(events))
    columns = firsts, steps[firsts], waited[firsts], np.add.reduceat(idle, firsts)
    open_waits: list[tuple[int, int, float]] = []  # Its event, its step, and what is left of it.
    for row, step, wait_s, idle_s in zip(*(each.tolist() for each in columns), strict=True):
        if open_waits and open_waits[0][1] < step - 1:
            open_waits = [each for each in open_waits if each[1] >= step - 1]
        if wait_s:
            open_waits.append((row, step, wait_s))
        while idle_s > 0 and open_waits:
            at, its_step, left_s = open_waits.pop()
            matched[at] += min(idle_s, left_s)
            if left_s > idle_s:
                open_waits.append((at, its_step, left_s - idle_s))
            idle_s -= left_s
    return matched


def _collectives(events: Rows, intervals: Intervals, dtype: Any) -> Rows:
    rows = np.flatnonzero(events["flags"] & format.BEGINS_COLLECTIVE)
    waits = np.zeros(len(rows), dtype)
    waits["time"], waits["device_collective_s"] = events["time"][rows], intervals.sure[rows]
    waits["stack"], waits["kind"] = events["site"][rows], events["kind"][rows]
    return waits


def _sketch(
    events: Rows, intervals: Intervals, began: float, end: float, count: int, ops: list[list[Any]]
) -> list[Any] | None:
    """None unless all its events are there. `ops` are what a traced step adds to each piece."""
    first, last = np.searchsorted(events["time"], (began, end)).tolist()
    starts = np.flatnonzero(events["flags"][first:last] & format.BEGINS_PIECE)
    if last == len(events) or events["time"][last] != end or len(starts) != count:
        return None
    pieces = events[first + starts]
    seconds = (
        pieces["time"] - began,
        pieces["call_s"],
        pieces["lag_s"],
        np.add.reduceat(intervals.span[first:last], starts),
        np.add.reduceat(intervals.busy[first:last], starts),
    )
    columns = (
        pieces["phase"],
        np.where(pieces["calls"], pieces["site"], 0),
        pieces["flags"] & format.BEGINS_COLLECTIVE,
        *(np.rint(each * 1e6) for each in seconds),
    )
    rows = np.column_stack(columns).astype(np.int64).tolist()
    rows = [[*row, *more] for row, more in zip(rows, ops or [[]] * count, strict=True)]
    return [began, end, float(events["lag_s"][last]), rows]


def _starts_step(events: Rows) -> Bools:
    return np.asarray(events["step_age_s"] >= 0)
