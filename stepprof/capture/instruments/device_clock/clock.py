"""Decides where events are recorded. An ordinary step needs about three.

They stand at the step's start, at the end of its work, and before each explicit sync. Phases that
follow each other closely share one, except in a few steps that are followed in detail.
"""

import random
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from stepprof.capture.core.device import MAX_UNREAD_EVENTS, Device, Point, Tally
from stepprof.capture.core.events import Ending, Subscription
from stepprof.capture.core.inspection.op_collector import OpCollector
from stepprof.capture.core.instrument import Core
from stepprof.capture.core.live_calls import LiveCall
from stepprof.capture.instruments.device_clock.reader import EventReader
from stepprof.capture.instruments.device_clock.sketches import MAX_PIECES, Sketch, Sketches
from stepprof.recording.format import BEGINS_PIECE, MODEL_PHASES, SEVERAL_PHASES
from stepprof.steps.calls import OTHER

GAP_S = 0.0005  # Phases that follow each other more closely than this share an event.
DETAILED_SHARE, FIRST_DETAILED_STEPS = 1 / 8, 4
# Events are cheaper to read several at a time, but reading too many would make a step slow.
EVENTS_IN_A_READING, READING_INTERVAL_S = 24, 0.05
MAX_EVENTS_PER_STEP = 320
# Waits in collectives are timed in every step if they are few, or far enough apart.
FEW_COLLECTIVES, S_FOR_EACH_COLLECTIVE = 6, 0.01
FINAL_WAIT_S = 2.0
LONG_READING_S = 0.0003


class EventClock:
    def __init__(self, core: Core, device: Device) -> None:
        self.device, self.is_synchronizing = device, False
        self._recorder, self._scheduler = core.recorder, core.scheduler
        self._is_always_detailed = core.options.sync_each_step
        self._unread: deque[Point] = deque()
        self._spare: list[Any] = []
        self._reader = EventReader(self._unread, self._spare, core.journal)
        self._newest: Point | None = None
        self._events_left = MAX_EVENTS_PER_STEP
        # A fixed beat for the extra work would show in the report as a rhythm of the program's.
        self._chance = random.Random(0).random
        self._detail_chance = random.Random(0).random  # All ranks draw the same steps.
        self._next_reading = self._events_until_reading = 0.0
        self._steps, self._in_detail = 0, True
        self._sketch: Sketch | None = None
        self._sketches = Sketches(core.journal)
        self._began, self._collectives, self._times_collectives = 0.0, 0, True
        self._last_call: LiveCall | None = None
        self._tally: Tally | None = None
        self._is_stopped = False
        events = core.events
        self._listening = Subscription(
            (events.step, self.start_step),
            (events.fetch, self._open_fetch),
            (events.phase, self._open_phase),
            (events.trace, self._sketch_trace),
            (events.pause, self._mark_end),
            (events.finish, self._finish),
        )
        self._listening.start(is_first=True)  # What other listeners queue belongs to the new phase.

    def stop(self) -> None:
        """A timed step may still hold this clock, but its events are now a later one's."""
        self._is_stopped = True
        self._listening.stop()

    def mark(
        self, always: bool = False, phase: int | None = None, begins_piece: bool = True
    ) -> Point | None:
        sketch, spare, point = self._sketch, self._spare, None
        may_record = self._events_left > 0 or always or sketch is not None
        if may_record and len(self._unread) < MAX_UNREAD_EVENTS and not self._is_stopped:
            now = time.perf_counter()
            if (event := self.device.record(spare[-1] if spare else None)) is not None:
                del spare[-1:]
                self._events_left -= 1
                point = Point()
                point.event, point.time, point.tally = event, now, self._tally
                point.phase = self._recorder.phase if phase is None else phase
                self._unread.append(point)  # Only now, since an interruption may come anywhere.
                self._newest = point
        if sketch is not None and begins_piece:
            if point is None or len(sketch.pieces) >= MAX_PIECES:
                self._end_sketch(None)
            else:
                point.flags = BEGINS_PIECE
                sketch.add_piece(point.time)
        return point

    def start_step(self, at: float) -> None:
        self._steps += 1
        is_due = self._detail_chance() < DETAILED_SHARE or self._steps <= FIRST_DETAILED_STEPS
        self._in_detail = is_due or self._is_always_detailed
        self._events_until_reading -= MAX_EVENTS_PER_STEP - self._events_left
        self._events_left = MAX_EVENTS_PER_STEP
        last_s, self._began = at - self._began, at
        if self._collectives:
            is_cheap = self._collectives <= max(FEW_COLLECTIVES, last_s / S_FOR_EACH_COLLECTIVE)
            self._collectives, self._times_collectives = 0, is_due or is_cheap
        if self._last_call is not None:
            self._last_call.precedes_gap, self._last_call = True, None
        point = self.mark(True, OTHER, False)
        if point is not None:
            point.step_start = at
        if self._sketch is not None:
            self._end_sketch(point)
        if at >= self._sketches.next_time and self._sketches.is_due(self._steps, last_s):
            self._begin_sketch(is_traced=False)
        if self._events_until_reading <= 0 or at >= self._next_reading:
            self._read(at, point)

    def mark_every_phase(self) -> None:
        self._in_detail = True

    def charge(self, tally: Tally | None) -> None:
        self._tally = tally
        self._events_left += 1
        if self._sketch is not None and not self._sketch.is_traced:
            self._sketch = None  # Timing the modules makes this no normal step.
        self.mark(True, self._newest.phase if self._newest else OTHER, begins_piece=False)

    def call_when_read(self, on_read: Callable[[], None]) -> None:
        if self._unread:
            self._unread[-1].on_read = on_read
        else:
            on_read()

    def synchronize(self) -> None:
        self.mark()  # After the wait, no event would show the work.
        self.is_synchronizing = True
        try:
            self.device.synchronize()
        finally:
            self.is_synchronizing = False

    def open_collective(self, stream: Any) -> Point | None:
        if not self.device.is_followed(stream) or self._newest is None:
            return None
        self._collectives += 1
        return self.mark(True, self._newest.phase) if self._times_collectives else None

    def close_collective(self, point: Point, stack: int, kind: int) -> None:
        point.collective = stack, kind
        if point is self._newest:
            self.mark(True, point.phase)

    def note_traced_op(self, launches: int, tracing_s: float) -> None:
        if self._sketch is not None:
            self._sketch.add_op(launches, tracing_s)

    def note_hidden_sync(self, stack: int, seconds: float) -> None:
        if self._sketch is not None:
            self._sketch.add_hidden_sync(stack, seconds)

    def _open_phase(self, call: LiveCall, phase: int, gap_s: float | None) -> Ending | None:
        newest, follows_gap = self._newest, phase == OTHER or (gap_s or 0.0) > GAP_S
        if gap_s is not None:
            if self._last_call is not None:
                self._last_call.precedes_gap = follows_gap
            self._last_call = call
        if newest is None or not self._unread or newest.call is not None or self._sketch:
            self.mark(False, phase)
        elif newest.phase not in MODEL_PHASES:
            # An event that has only just been recorded serves as this phase's first.
            if time.perf_counter() - newest.time > GAP_S:
                self.mark(False, phase)
            else:
                newest.phase = phase
        elif self._in_detail or follows_gap:
            self.mark(False, phase)
        elif newest.phase != phase:
            newest.phase = SEVERAL_PHASES
        return self.mark if self._in_detail or call.precedes_gap else None

    def _open_fetch(self, _: object) -> None:
        """A fetch may take long, and the work that was queued before it would end unseen."""
        newest = self._newest
        is_fresh = newest is not None and time.perf_counter() - newest.time < GAP_S
        is_fresh &= self._sketch is None  # A sketch's pieces must not depend on timing.
        if newest is None or not is_fresh or newest.phase != OTHER or newest.step_start is not None:
            self.mark(False, OTHER)

    def _mark_end(self) -> None:
        self.mark(True, OTHER)

    def _finish(self) -> None:
        """Give queued work a moment to end. This polls: it is no sync."""
        self._mark_end()
        deadline = time.perf_counter() + FINAL_WAIT_S
        while self.device.ask(self._reader.read_complete) and self._unread:
            if time.perf_counter() > deadline:
                break
            time.sleep(0.002)
        self._reader.write_open_rows()

    def _read(self, at: float, newest: Point | None) -> None:
        chance = 0.5 + self._chance()
        self._next_reading = at + READING_INTERVAL_S * chance
        self._events_until_reading = EVENTS_IN_A_READING * chance
        began, tallies = time.perf_counter(), self._reader.tallies_read
        self.device.ask(lambda: self._reader.read_complete(leave=newest))
        # A timed step has hundreds of events, and reading them is no stall of the program's.
        seconds = time.perf_counter() - began
        if self._reader.tallies_read > tallies and seconds > LONG_READING_S:
            self._scheduler.note_cost_at(began, seconds)

    def _sketch_trace(self, collector: OpCollector) -> None:
        if collector.reason != "slow":
            self._begin_sketch(is_traced=True)

    def _begin_sketch(self, is_traced: bool) -> None:
        """Call it at a step's start."""
        point = self._newest
        if point is not None and point.step_start is not None and self._unread:
            point.flags, self._sketch = BEGINS_PIECE, Sketch(is_traced, point.time)
            self._in_detail = self._times_collectives = True

    def _end_sketch(self, following: Point | None) -> None:
        """`following` is the next step's first point. Without it the sketch is given up."""
        sketch, self._sketch = self._sketch, None
        if sketch is not None:
            self._sketches.end(sketch, following.time if following else None)
