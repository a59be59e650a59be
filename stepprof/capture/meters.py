"""Everything that is read, started or stopped at the edge of a step or of a phase."""

import math
from time import perf_counter

from stepprof.capture import collector_pause
from stepprof.capture.adapter import Adapter
from stepprof.capture.calls import CallLedger
from stepprof.capture.collector_clock import CollectorClock
from stepprof.capture.counters import HostCounters, core_count
from stepprof.capture.device_clock import DeviceClock
from stepprof.capture.journal import Journal
from stepprof.capture.live_calls import LiveCall
from stepprof.capture.live_steps import LiveSteps
from stepprof.capture.options import Options
from stepprof.capture.ranges import Ranges, attached_ranges
from stepprof.capture.tracing import Tracing
from stepprof.steps.calls import OTHER

# Counters are read at a step's start, this often at most. A slow step always ends with a reading.
READING_INTERVAL_S = 0.1
ALERT_READING_INTERVAL_S = 0.004  # This holds in the steps after a slow one, and in the first few.
ALERT_STEPS = 32
SLOW_RATIO, SLOW_EXCESS_S = 1.5, 0.002
SLOW_READING_INTERVAL_S = 0.025  # Memory, writes and compilations tell only of longer stalls.
REVIEW_INTERVAL_S = 0.25  # Of the device in use and of the settings.
EARLY_STEPS = 3  # They are read in full, since a program is still setting itself up.
RANGE_NAMES = ("data", "forward", "backward", "optimizer", "evaluation")
_NOT_READ = (math.nan,) * 3


class Meters:
    def __init__(self, steps: LiveSteps, journal: Journal, options: Options) -> None:
        self._steps, self._journal, self._options = steps, journal, options
        self.collections = CollectorClock(journal)
        self.adapter = Adapter()
        self.host: HostCounters | None = None
        self.clock: DeviceClock | None = None
        self.ranges: Ranges | None = None
        self.follows_phases = False  # There is a clock, or there are ranges.
        self.calls = CallLedger(journal)
        self.tracing = Tracing(steps, journal, options.trace_steps)
        self.slow_s = math.inf
        self.next_reading = 0.0
        self._next_slow_reading = self._next_review = 0.0
        self._alert_until = ALERT_STEPS
        self._capturing = False
        self._nsys_steps = frozenset(options.nsys_steps)

    def use(self, adapter: Adapter) -> None:
        self.adapter = adapter
        self._attach_ranges()
        self._journal.facts(framework=adapter.name)

    def start(self) -> None:
        self._attach_ranges()
        self.host = HostCounters(self._journal)
        self._journal.facts(cores=core_count(), sync_each_step=self._options.sync_each_step)
        self.collections.start()

    def follow_thread(self) -> None:
        if self.host is not None:
            self.host.close()
            self.host = HostCounters(self._journal)

    def start_step(self, at: float, after_slow_step: bool) -> None:
        steps = self._steps
        if after_slow_step:
            self._alert_until = steps.index + ALERT_STEPS
        if self.clock is not None:
            self.clock.start_step(at, in_detail=self._options.sync_each_step)
        if after_slow_step or at >= self.next_reading:
            self._read_counters(at, in_full=after_slow_step)
            self.tracing.review()
        clock = self.clock
        if self.calls.waiting:
            self.calls.start_step()
            if clock is None:
                self.calls.write(before=at)
        if clock is not None and self._capturing != (steps.number in self._nsys_steps):
            self._switch_capture(clock)
        if self.ranges is not None and not self._is_accumulating():
            self.ranges.step(steps.number)

    def open_phase(self, phase: int, gap_s: float) -> None:
        if self.clock is not None:
            self.clock.open_phase(phase, gap_s)
        if self.ranges is not None:
            self.ranges.push(RANGE_NAMES[phase])

    def close_phase(self, call: LiveCall, following: int) -> None:
        if self.clock is not None:
            self.clock.close_phase(call, following)
        if self.ranges is not None:
            self.ranges.pop()

    def open_named(self, name: str) -> None:
        if self.ranges is not None:
            self.ranges.push(name)

    def close_named(self) -> None:
        if self.ranges is not None:
            self.ranges.pop()

    def synchronize(self, phase: int) -> None:
        if self.clock is not None:
            self.clock.mark(phase)  # After the wait, no event would show the work.
        self.adapter.synchronize()

    def pause(self) -> None:
        """The running step has ended, and no other follows it yet."""
        now = perf_counter()
        self.tracing.end_step(self.adapter, now, is_last=True)
        self._read_counters(now, in_full=True)
        if self.clock is not None:
            self.clock.mark(OTHER, always=True)
        if self.ranges is not None:
            self.ranges.end_step()

    def finish(self) -> None:
        now = perf_counter()
        self.tracing.end_step(self.adapter, now, is_last=True)
        if self.host is not None:
            self._next_review = 0.0
            self._read_counters(now, in_full=True)
        if self.clock is not None:
            self.clock.finish()
            if self._capturing:
                self._switch_capture(self.clock)
        self.calls.write(before=math.inf)

    def release(self) -> None:
        self._stop_clock()  # It comes first, because a forked child must not call the driver.
        self.collections.stop()
        self.tracing.timed.clock = None
        if self.tracing.collector is not None:
            self.tracing.collector = None
            self.adapter.stop_trace()
        if self.ranges is not None:
            self.ranges.close()
        if self.host is not None:
            self.host.close()
        self.clock = self.ranges = None

    def _stop_clock(self) -> None:
        if self.clock is not None:
            self.clock.stop()

    def _attach_ranges(self) -> None:
        self.ranges = self.ranges or attached_ranges()
        self.follows_phases |= self.ranges is not None
        self._steps.may_settle = self.ranges is None  # A range's name needs the finder's view.

    def _is_accumulating(self) -> bool:
        """Micro-batches before the first update will be joined, but a range cannot be."""
        steps = self._steps
        return steps.index > 0 and steps.finder.may_join_steps and self.adapter.has_optimizer()

    def _switch_capture(self, clock: DeviceClock) -> None:
        self._capturing = not self._capturing
        if self.ranges is not None:
            self.ranges.end_step()
        clock.device.set_capture(self._capturing)

    def _read_counters(self, at: float, in_full: bool) -> None:
        assert self.host is not None
        now, adapter, writer = perf_counter(), self.adapter, self._journal.writer
        index = self._steps.index
        is_early = index <= EARLY_STEPS
        # OneFlow's queue is told from the readings at both ends of each step.
        is_alert = index < self._alert_until or adapter.has_own_queue
        if not is_early:
            self.next_reading = at + (ALERT_READING_INTERVAL_S if is_alert else READING_INTERVAL_S)
        slow = _NOT_READ
        if is_early or in_full or now >= self._next_slow_reading:
            self._next_slow_reading = now + SLOW_READING_INTERVAL_S
            slow = *self.host.read_memory(), adapter.compile_count()
            self.slow_s = SLOW_RATIO * (self._steps.typical() or math.inf) + SLOW_EXCESS_S
            if is_early or now >= self._next_review:
                self._next_review = now + REVIEW_INTERVAL_S
                collector_pause.end_if_overdue()
                self._follow_device(at)
                self._journal.facts(**adapter.settings())
        writer.row("host", now, *self.host.read_cpu(), *slow, adapter.queue_busy_s())
        if self.clock is not None and (counters := self.clock.device.allocator_counters()):
            writer.row("allocator", now, *counters)

    def _follow_device(self, at: float) -> None:
        device = self.adapter.find_device()
        if device is not None and (self.clock is None or self.clock.device is not device):
            self._stop_clock()
            self.clock, self.follows_phases = DeviceClock(device, self._journal, self.calls), True
            self.clock.start_step(at, in_detail=True)
            self._journal.facts(device=device.name)
