"""Device time and idle time from events, which are read only once they are complete.

An event's *lag* is how long after it was recorded the device reached it. The lag before a sync is
that sync's wait, and no lag means that the device was idle.
"""

import random
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from stepprof.capture.adapter import Device
from stepprof.capture.calls import IDLE, SITE, WAITED, CallLedger, Row
from stepprof.capture.journal import Journal
from stepprof.capture.live_calls import LiveCall
from stepprof.capture.sketches import MAX_PIECES, Piece, Sketch, Sketches
from stepprof.steps.calls import BACKWARD, FORWARD, OTHER, UPDATE

CAUGHT_UP_S = 50e-6  # An idle device needs about this long to reach an event.
# A device that keeps up with the host still ends a phase behind by its last kernel or two.
LAST_KERNELS_SHARE, LAST_KERNELS_S = 0.05, 0.001
# Most steps record no event between two phases that follow each other more closely than this.
GAP_S = 0.0005
DETAILED_SHARE, FIRST_DETAILED_STEPS = 1 / 8, 4
# Events are cheaper to read several at a time, so short steps leave them for a later one.
READING_INTERVAL_S = 0.005
MAX_EVENTS_PER_STEP = 320
MAX_PENDING_EVENTS = 8192
# Waits in collectives are timed in every step if they are few, or far enough apart.
FEW_COLLECTIVES, S_FOR_EACH_COLLECTIVE = 6, 0.01
FINAL_WAIT_S = 2.0
LONG_READING_S = 0.0003
SEVERAL_PHASES = OTHER + 1
MODEL_PHASES = (FORWARD, BACKWARD, UPDATE, SEVERAL_PHASES)
SPAN, BUSY, SURE = 2, 3, 4  # These are columns of the `device_work` table.
NEVER = float("inf")


@dataclass(slots=True, eq=False)
class Tally:
    """The time of one module or line."""

    host_s: float = 0.0
    span_s: float = 0.0  # This is on the device's clock, and includes its idling.
    sure_s: float = 0.0  # In this part of the span the device certainly worked.

    def add(self, other: "Tally") -> None:
        self.host_s += other.host_s
        self.span_s += other.span_s
        self.sure_s += other.sure_s

    def as_note(self) -> list[int]:
        """In microseconds, which keeps the file small."""
        return [round(each * 1e6) for each in (self.host_s, self.span_s, self.sure_s)]


@dataclass(slots=True)
class Point:
    event: Any
    time: float
    phase: int  # From here to the next point.
    tally: Tally | None  # The same.
    step_start: float | None = None  # Of the step that began just before it.
    call: Row | None = None  # The sync that starts here.
    call_s: float = 0.0
    done_after: float = 0.0
    done_by: float = NEVER
    is_done: bool = False
    lag: float = 0.0
    on_read: Callable[[], None] | None = None
    piece: Piece | None = None  # From here to the next point.
    ends: Sketch | None = None
    collective: tuple[int, int] | None = None  # The stack and the kind of one that starts here.


class DeviceClock:
    def __init__(self, device: Device, journal: Journal, calls: CallLedger) -> None:
        self.device = device
        self._journal, self._calls = journal, calls
        self._pending: deque[Point] = deque()
        self._spare: list[Any] = []
        self._newest: Point | None = None
        self._last: Point | None = None  # The newest that has been read.
        self._row: Row | None = None
        self._step_start = 0.0
        self._waits: list[tuple[Row, list[float]]] = []  # With the part not yet matched by idling.
        self._events_left = MAX_EVENTS_PER_STEP
        # A fixed beat for the extra work would show in the report as a rhythm of the program's.
        self._chance, self._next_reading = random.Random(0).random, 0.0
        self._steps, self._in_detail = 0, True
        self._detail_chance = random.Random(0).random  # All ranks draw the same steps.
        self.sketch: Sketch | None = None
        self._sketches = Sketches(journal)
        self._began, self._collectives, self._times_collectives = 0.0, 0, True
        self._closed: LiveCall | None = None  # The last call to end.
        self._tally: Tally | None = None
        self._has_read_tally = self._is_stopped = False

    def mark(self, phase: int, always: bool = False) -> Point | None:
        point, sketch = self._record(phase, always or self.sketch is not None), self.sketch
        if sketch is not None:
            if point is None or len(sketch.pieces) >= MAX_PIECES:
                sketch.is_whole = False
                self._end_sketch()
            else:
                point.piece = Piece(phase, point.time)
                sketch.pieces.append(point.piece)
        return point

    def charge(self, tally: Tally | None) -> None:
        """What is queued from now on goes to this tally too."""
        self._tally, self._in_detail = tally, True
        self._events_left += 1
        newest = self._newest
        point = self._record(newest.phase if newest is not None else OTHER, always=True)
        if self.sketch is not None and not self.sketch.is_traced:
            self.sketch = None  # Timing the modules makes this no normal step.
        if point is not None and self.sketch is not None:
            point.piece = self.sketch.pieces[-1]

    def begin_sketch(self, is_traced: bool) -> None:
        """Call it at a step's start."""
        point = self._newest
        if point is not None and point.step_start is not None and self._pending:
            self.sketch, point.piece = Sketch(is_traced), Piece(OTHER, point.time)
            self.sketch.pieces.append(point.piece)
            self._in_detail = self._times_collectives = True

    def open_collective(self, stream: Any) -> Point | None:
        """None unless it holds up the stream that the model works on, and this step times that."""
        if not self.device.is_followed(stream) or self._newest is None:
            return None
        self._collectives += 1
        return self.mark(self._newest.phase, always=True) if self._times_collectives else None

    def close_collective(self, point: Point, stack: int, kind: int) -> None:
        point.collective = stack, kind
        if point is self._newest:
            self.mark(point.phase, always=True)

    def call_when_read(self, on_read: Callable[[], None]) -> None:
        """Once the device has passed all the events so far."""
        if self._pending:
            self._pending[-1].on_read = on_read
        else:
            on_read()

    def start_step(self, at: float, in_detail: bool = False) -> None:
        self._steps += 1
        is_due = self._detail_chance() < DETAILED_SHARE or self._steps <= FIRST_DETAILED_STEPS
        self._in_detail = in_detail or is_due
        self._events_left = MAX_EVENTS_PER_STEP
        last_s, self._began = at - self._began, at
        if self._collectives:
            is_cheap = self._collectives <= max(FEW_COLLECTIVES, last_s / S_FOR_EACH_COLLECTIVE)
            self._collectives, self._times_collectives = 0, is_due or is_cheap
        if self._closed is not None:
            self._closed.precedes_gap, self._closed = True, None
        ended = self._end_sketch() if self.sketch is not None else None
        point = self._record(OTHER, always=True)
        if point is not None:
            point.step_start, point.ends = at, ended
        if at >= self._sketches.next_time and self._sketches.is_due(self._steps, last_s):
            self.begin_sketch(is_traced=False)
        if at >= self._next_reading:
            self._next_reading = at + 2 * READING_INTERVAL_S * self._chance()
            began, self._has_read_tally = time.perf_counter(), False
            self._read_complete(leave=point)
            # A timed step has hundreds of events, and reading them is no stall of the program's.
            if self._has_read_tally and (seconds := time.perf_counter() - began) > LONG_READING_S:
                self._journal.writer.row("tracing", began, seconds)

    def open_phase(self, phase: int, gap_s: float) -> None:
        closed, self._closed, newest = self._closed, None, self._newest
        if closed is not None:
            closed.precedes_gap = gap_s > GAP_S or phase == OTHER
        if newest is None or not self._pending or newest.call is not None or self.sketch:
            self.mark(phase)
        elif newest.phase not in MODEL_PHASES:
            # An event that has only just been recorded serves as this phase's first.
            if time.perf_counter() - newest.time > GAP_S:
                self.mark(phase)
            else:
                newest.phase = phase
        elif self._in_detail or gap_s > GAP_S or phase == OTHER:
            self.mark(phase)
        elif newest.phase != phase:
            newest.phase = SEVERAL_PHASES

    def open_fetch(self) -> None:
        """A fetch may take long, and the work that was queued before it would end unseen."""
        newest = self._newest
        is_fresh = newest is not None and time.perf_counter() - newest.time < GAP_S
        is_fresh &= self.sketch is None  # A sketch's pieces must not depend on timing.
        if newest is None or not is_fresh or newest.phase != OTHER or newest.step_start is not None:
            self.mark(OTHER)

    def close_phase(self, call: LiveCall, following: int) -> None:
        self._closed = call
        if self._in_detail or call.precedes_gap:
            self.mark(following)

    def finish(self) -> None:
        """Give queued work a moment to end. This polls: it is no sync."""
        self.mark(OTHER, always=True)
        deadline = time.perf_counter() + FINAL_WAIT_S
        while self._read_complete() and self._pending and time.perf_counter() < deadline:
            time.sleep(0.002)
        if self._last is not None:
            self._begin_row(self._last)
            self._begin_row(self._last)  # A last row of no length tells where the others end.

    def stop(self) -> None:
        """A timed step may still hold this clock, but its events are now a later one's."""
        self._is_stopped = True

    def _record(self, phase: int, always: bool) -> Point | None:
        if (self._events_left <= 0 and not always) or len(self._pending) >= MAX_PENDING_EVENTS:
            return None
        now, spare = time.perf_counter(), self._spare
        event = None if self._is_stopped else self.device.record(spare[-1] if spare else None)
        if event is None:
            return None
        del spare[-1:]
        self._events_left -= 1
        point = self._newest = Point(event, now, phase, self._tally)
        self._pending.append(point)
        return point

    def _end_sketch(self) -> Sketch | None:
        sketch, self.sketch = self.sketch, None
        if sketch is not None:
            self._sketches.count(sketch, time.perf_counter())
        return sketch

    def _read_complete(self, leave: Point | None = None) -> bool:
        """False if events cannot be read now."""
        return not self._is_stopped and self.device.ask(partial(self._read_until, leave))

    def _read_until(self, leave: Point | None) -> None:
        """`leave` has only just been recorded, and its phase is not known yet."""
        while self._pending:
            point = self._pending[0]
            if not point.is_done:
                asked = time.perf_counter()
                if not point.event.query():
                    point.done_after = asked
                    return
                point.is_done, point.done_by = True, min(point.done_by, time.perf_counter())
            if point is leave:
                return
            self._pending.popleft()
            self._advance(point)
            if point.on_read is not None:
                point.on_read()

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
        if last is not None:
            self._book(last, point)
        if point.ends is not None:
            self._sketches.write(point.ends, point.time, point.lag)
        if point.step_start is not None:
            began, self._step_start = self._step_start, point.step_start
            self._waits = [wait for wait in self._waits if wait[0][0] >= began]
            self._calls.write(before=began)
        if last is None or point.step_start is not None or point.phase != last.phase:
            # Work that is queued between two steps' calls is waited for in the later step, and
            # goes to it. But where no event marks the end of a step's own work, this one does.
            ends_work = last is None or last.step_start is not None or last.phase in MODEL_PHASES
            self._begin_row(point, point.step_start if ends_work else None)

    def _book(self, start: Point, end: Point) -> None:
        span = max(end.time + end.lag - start.time - start.lag, 0)
        # The device surely worked from `start` until it got there, and from `end` until it got
        # there. On its own clock, only the second of these lies in this interval.
        sure = min(span, end.lag)
        behind = end.lag > max(CAUGHT_UP_S, min(LAST_KERNELS_SHARE * span, LAST_KERNELS_S))
        busy = span if behind and start.phase in MODEL_PHASES else sure
        idle = span - busy
        if start.call is not None:
            waited = min(start.lag, start.call_s)
            start.call[WAITED] += waited
            self._waits.append((start.call, [waited]))
            idle -= start.call_s - waited  # That part is already the call's own cost.
        self._match_idle(idle)
        if start.collective is not None:
            self._journal.writer.row("device_collectives", start.time, sure, *start.collective)
        if (piece := start.piece) is not None:
            piece.span_s += span
            piece.busy_s += busy
            if piece.lag_s is None:
                piece.lag_s, piece.call_s = start.lag, start.call_s
                piece.site = int(start.call[SITE]) if start.call is not None else 0
                piece.is_collective = start.collective is not None
        if start.tally is not None:
            start.tally.span_s += span
            start.tally.sure_s += sure
            self._has_read_tally = True
        if self._row is not None:
            self._row[SPAN] += span
            self._row[BUSY] += busy
            self._row[SURE] += sure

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

    def _begin_row(self, point: Point, dated_back_to: float | None = None) -> None:
        if self._row is not None:
            self._journal.writer.row("device_work", *self._row)
        at = point.time if dated_back_to is None else dated_back_to
        lag = point.lag + (point.time - at) * (point.lag > CAUGHT_UP_S)
        self._row = [at, lag, 0.0, 0.0, 0.0, point.phase]
