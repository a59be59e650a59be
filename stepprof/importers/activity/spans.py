"""A trace's ranges in the form that `stepprof.steps.cut` reads, and its times on the way back."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stepprof.importers.activity.intervals import seconds
from stepprof.importers.activity.model import NS
from stepprof.recording.model import Floats, Ints, Rows
from stepprof.steps.calls import Call, Place
from stepprof.steps.spans import Spans


class Description(NamedTuple):
    """One way to read a trace, ready to be cut."""

    spans: Spans
    thread: int  # The training thread.
    source: str = ""  # The words for the report, where those of `cut` do not fit a trace.
    step_on: str | None = None
    min_steps: int = 1  # With fewer steps than this, the reading was wrong.


class Series(NamedTuple):
    """Spans of one kind, with times in seconds."""

    calls: Sequence[Call]
    start: Floats
    end: Floats
    call: Ints | int = 0  # It indexes `calls`.
    value: Ints | int = 0


def call_of(kind: int, owner: int = 0, role: int = 0, name: str = "") -> Call:
    """A trace does not show which loop made a call, so every place is empty."""
    return Call(kind, Place(), owner, role, names=[name] if name else [])


def lasting(call: Call, ranges: Rows) -> Series:
    return Series([call], seconds(ranges["start"]), seconds(ranges["end"]))


def instants(call: Call, times: Ints) -> Series:
    return Series([call], seconds(times), seconds(times))


def merge(series: Sequence[Series], until: int) -> Spans:
    """Of spans that start at the same time, those of an earlier series come first."""
    calls: list[Call] = []
    indexes, values = [], []
    for each in series:
        indexes.append(np.broadcast_to(each.call, len(each.start)) + len(calls))
        values.append(np.broadcast_to(each.value, len(each.start)))
        calls += each.calls
    start = np.concatenate([each.start for each in series])
    end = np.concatenate([each.end for each in series])
    value = np.concatenate(values).astype(np.float64)
    spans = Spans(calls, np.concatenate(indexes), start, end, value, until=until * NS)
    return spans.select(np.argsort(start, kind="stable"))


def nanoseconds(times: Floats) -> Ints:
    """A median may end in half a nanosecond, which is dropped whichever way the float errs."""
    return np.floor(times / NS + 0.25).astype(np.int64)
