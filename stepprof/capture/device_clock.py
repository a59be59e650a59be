"""Device time and idle time from events, which are read only once they are complete.

An event's *lag* is how long after it was recorded the device reached it. The lag before a sync is
that sync's wait; no lag means that the device was idle.
"""

import time
from collections import deque
from dataclasses import dataclass
from typing import Any

from stepprof.capture.adapter import Device
from stepprof.capture.calls import IDLE, WAITED, CallLedger, Row
from stepprof.capture.journal import Journal
from stepprof.capture.step_log import BACKWARD, FORWARD, OPTIMIZER, OTHER

CAUGHT_UP_S = 50e-6  # an idle device needs about this long to reach an event
# A device that keeps up with the host still ends a phase behind by its last kernel or two.
LAST_KERNELS_SHARE, LAST_KERNELS_S = 0.05, 0.001
MAX_EVENTS_PER_STEP = 320
MAX_PENDING_EVENTS = 8192
FINAL_WAIT_S = 2.0
SPAN, BUSY, SURE, FIRST_PHASE, LAG = 1, 2, 3, 4, 7  # columns of the `device` table
NEVER = float("inf")


@dataclass(slots=True)
class Point:
    event: Any
    time: float
    phase: int  # from here to the next point
    call: Row | None = None  # the sync that starts here
    call_s: float = 0.0
    done_after: float = 0.0
    done_by: float = NEVER
    lag: float = 0.0


class DeviceClock:
    def __init__(self, device: Device, journal: Journal, calls: CallLedger) -> None:
        self.device = device
        self._journal, self._calls = journal, calls
        self._pending: deque[Point] = deque()
        self._spare: list[Any] = []
        self._cuts: deque[float] = deque()
        self._last: Point | None = None
        self._row: Row | None = None
        self._waits: list[tuple[Row, list[float]]] = []  # with the part not yet matched by idling
        self._events_left = MAX_EVENTS_PER_STEP

    def mark(self, phase: int, always: bool = False) -> Point | None:
        if (self._events_left <= 0 and not always) or len(self._pending) >= MAX_PENDING_EVENTS:
            return None
        now = time.perf_counter()
        event = self.device.record(self._spare.pop() if self._spare else None)
        if event is None:
            return None
        self._events_left -= 1
        point = Point(event, now, phase)
        self._pending.append(point)
        return point

    def cut(self, at: float) -> None:
        self._cuts.append(at)
        self._events_left = MAX_EVENTS_PER_STEP
        if len(self._cuts) > MAX_PENDING_EVENTS:
            self._cuts.popleft()
        self._read_complete()

    def finish(self, at: float) -> None:
        """Give queued work a moment to end. This polls: it is no sync."""
        self.mark(OTHER, always=True)
        self.cut(at)
        deadline = time.perf_counter() + FINAL_WAIT_S
        while self._pending and self.device.can_query() and time.perf_counter() < deadline:
            time.sleep(0.002)
            self._read_complete()

    def _read_complete(self) -> None:
        if not self.device.can_query():
            return
        while self._pending:
            point, asked = self._pending[0], time.perf_counter()
            if not point.event.query():
                point.done_after = asked
                return
            point.done_by = min(point.done_by, time.perf_counter())
            self._pending.popleft()
            self._advance(point)

    def _advance(self, point: Point) -> None:
        last, self._last = self._last, point
        if last is not None:
            point.lag = last.lag + last.event.elapsed_time(point.event) / 1e3
            point.lag -= point.time - last.time
            self._spare.append(last.event)
        # What the host has seen bounds the lag, which keeps the two clocks from drifting apart.
        point.lag = max(
            min(point.lag, point.done_by - point.time), point.done_after - point.time, 0
        )
        start = last or point
        while self._cuts and self._cuts[0] <= point.time:
            at = max(self._cuts[0], start.time)
            at_cut = point.lag if point.time - at < CAUGHT_UP_S else start.lag - (at - start.time)
            between = Point(None, at, start.phase, lag=max(at_cut, 0))
            self._book(start, between)
            self._start_step(self._cuts.popleft(), between.lag)
            start = between
        self._book(start, point)

    def _book(self, start: Point, end: Point) -> None:
        span = max(end.time + end.lag - start.time - start.lag, 0)
        # The device surely worked from `start` until it got there, and from `end` until it got
        # there. On its own clock, only the second of these lies in this interval.
        sure = min(span, end.lag)
        in_model = start.phase in (FORWARD, BACKWARD, OPTIMIZER)
        behind = end.lag > max(CAUGHT_UP_S, min(LAST_KERNELS_SHARE * span, LAST_KERNELS_S))
        busy = span if in_model and behind else sure
        idle = span - busy
        if start.call is not None:
            waited = min(start.lag, start.call_s)
            start.call[WAITED] += waited
            self._waits.append((start.call, [waited]))
            idle -= start.call_s - waited  # that part is already the call's own cost
        self._match_idle(idle)
        if self._row is not None:
            self._row[SPAN] += span
            self._row[BUSY] += busy
            self._row[SURE] += sure
            if in_model:
                self._row[FIRST_PHASE + start.phase - FORWARD] += busy

    def _match_idle(self, idle: float) -> None:
        """Without a sync the host would be ahead by its wait, and hide that much idling."""
        while idle > 0 and self._waits:
            call, left = self._waits[-1]
            matched = min(idle, left[0])
            call[IDLE] += matched
            left[0] -= matched
            idle -= matched
            if left[0] <= 0:
                self._waits.pop()

    def _start_step(self, at: float, lag: float) -> None:
        if self._row is not None:
            self._journal.writer.row("device", *self._row)
            began = self._row[0]
            self._waits = [wait for wait in self._waits if wait[0][0] >= began]
            self._calls.write(before=began)
        self._row = [at, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, lag]
