"""Reads the events that are complete, and writes them down raw. A report books their time.

An event's *lag* is how long after it was recorded the device reached it.
"""

from collections import deque
from time import perf_counter
from typing import Any

from stepprof.capture.core.device import Point
from stepprof.capture.core.journal import Journal
from stepprof.recording.format import (
    BEGINS_COLLECTIVE,
    FIRST_OF_CLOCK,
    NO_STEP_BEGAN,
    TABLES,
    row_struct,
)

# After so many events in a step, a site's further calls are folded into one row. Otherwise a loop
# that reads hundreds of numbers in each step would fill the disk.
CROWDED_STEP = 16
_PHASE, _COUNT, _CALL_S, _BYTES, _LATER_WAIT_S, _FOLDED, _FOLDED_LAG_S = 3, 7, 8, 9, 10, 11, 12
_NO_CALL = 0, 0, 0.0, 0
_pack = row_struct(TABLES["device_events"]).pack


class EventReader:
    def __init__(self, unread: deque[Point], spare: list[Any], journal: Journal) -> None:
        self._unread, self._spare = unread, spare
        self._add_row = journal.queue_of("device_events").append
        self.tallies_read = 0
        self._last: Point | None = None
        self._lag = 0.0  # Of that point.
        self._rows_in_step = 0
        # The rows of a run of calls in a crowded step, which later calls may still join, by site.
        self._open_rows: dict[int, list[Any]] = {}

    def read_complete(self, leave: Point | None = None) -> None:
        """`leave` has only just been recorded, and its phase is not known yet."""
        unread = self._unread
        while unread:
            point, asked = unread[0], perf_counter()
            if not point.event.query():
                point.done_after = asked
                return
            point.done_by = min(point.done_by, perf_counter())
            if point is leave:
                return
            unread.popleft()
            last, self._last, lag = self._last, point, 0.0
            flags, time = point.flags, point.time
            if last is None:
                flags |= FIRST_OF_CLOCK
            else:
                lag = self._lag + last.event.elapsed_time(point.event) / 1e3 - (time - last.time)
                self._spare.append(last.event)
            # What the host has seen bounds the lag, which keeps the two clocks from drifting apart.
            lag = max(min(lag, point.done_by - time), point.done_after - time, 0.0)
            if last is not None and last.tally is not None:
                span = max(time + lag - last.time - self._lag, 0.0)
                last.tally.span_s += span
                last.tally.sure_s += min(span, lag)
                self.tallies_read += 1
            self._lag, age, kind = lag, NO_STEP_BEGAN, 0
            site, count, call_s, size = _NO_CALL
            if point.step_start is not None:
                age, self._rows_in_step = max(time - point.step_start, 0.0), 0
            elif point.call is not None:
                (site, call_s, size), count = point.call, 1
            elif point.collective is not None:
                (site, kind), flags = point.collective, flags | BEGINS_COLLECTIVE
            self._rows_in_step += 1
            row = time, lag, age, point.phase, flags, kind, site, count, call_s, size, 0.0, 0, 0.0
            if count and self._rows_in_step > CROWDED_STEP and not flags:
                self._fold(site, list(row), lag)
            else:
                if self._open_rows:
                    self.write_open_rows()
                self._add_row(_pack(*row))
            if point.on_read is not None:
                point.on_read()

    def write_open_rows(self) -> None:
        rows, self._open_rows = self._open_rows, {}
        for row in rows.values():
            self._add_row(_pack(*row))

    def _fold(self, site: int, row: list[Any], lag: float) -> None:
        latest = next(reversed(self._open_rows.values()), None)
        if latest is not None and latest[_PHASE] != row[_PHASE]:
            self.write_open_rows()
        first = self._open_rows.setdefault(site, row)
        if first is not row and latest is not None:
            first[_COUNT] += 1
            first[_CALL_S] += row[_CALL_S]
            first[_BYTES] += row[_BYTES]
            first[_LATER_WAIT_S] += min(lag, row[_CALL_S])
            # The device's work belongs to the last row in time, whichever site's that is.
            latest[_FOLDED] += 1
            latest[_FOLDED_LAG_S] += lag
