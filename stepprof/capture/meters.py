"""Everything that is read, started or stopped at a step's boundary."""

import math
from time import perf_counter

from stepprof.capture.adapter import Adapter
from stepprof.capture.calls import CallLedger
from stepprof.capture.collector_clock import CollectorClock
from stepprof.capture.counters import HostCounters, core_count
from stepprof.capture.device_clock import DeviceClock
from stepprof.capture.journal import Journal
from stepprof.capture.options import Options
from stepprof.capture.ranges import Ranges, attached_ranges
from stepprof.capture.step_log import OTHER, StepLog
from stepprof.capture.tracing import Tracing

# Counters are read at most this often. A slow step still gets a reading at each end.
READING_INTERVAL_S = 0.004
SLOW_READING_INTERVAL_S = 0.025  # memory, writes and compilations tell only of longer stalls
REVIEW_INTERVAL_S = 0.25  # of the device in use and of the settings
EARLY_STEPS = 3  # read in full, since a program is still setting itself up
_NOT_READ = (math.nan,) * 3


class Meters:
    def __init__(self, log: StepLog, journal: Journal, options: Options) -> None:
        self._log, self._journal, self._options = log, journal, options
        self.collections = CollectorClock(journal)
        self.adapter = Adapter()
        self.host: HostCounters | None = None
        self.clock: DeviceClock | None = None
        self.ranges: Ranges | None = None
        self.follows_phases = False  # there is a clock, or there are ranges
        self.calls = CallLedger(journal)
        self.tracing = Tracing(log, journal, options.trace_steps)
        self.next_reading = 0.0
        self._next_slow_reading = self._next_review = 0.0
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

    def start_step(self, at: float) -> None:
        clock = self.clock
        if clock is not None:
            clock.mark(OTHER, always=True)
        if at >= self.next_reading:
            self._read_counters()
            clock = self.clock
        if self.calls.waiting:
            self.calls.start_step()
            if clock is None:
                self.calls.write(before=at)
        if clock is not None:
            clock.cut(at)
            if self._capturing != (self._log.number in self._nsys_steps):
                self._switch_capture(clock)
        if self.ranges is not None and not self._accumulating():
            self.ranges.step(self._log.number)

    def synchronize(self, phase: int) -> None:
        if self.clock is not None:
            self.clock.mark(phase)  # after the wait, no event would show the work
        self.adapter.synchronize()

    def pause(self, end: float, now: float) -> None:
        """The running step ended at `end`, and no other follows it yet."""
        self.tracing.end_step(self.adapter, now)
        self._read_counters()
        if self.clock is not None:
            self.clock.mark(OTHER, always=True)
            self.clock.cut(end + 1e-6)  # what the device does from here on is outside the step
        if self.ranges is not None:
            self.ranges.end_step()

    def finish(self, end: float, now: float) -> None:
        self.tracing.end_step(self.adapter, now)
        if self.host is not None:
            self._next_review = self._next_slow_reading = 0.0
            self._read_counters()
        if self.clock is not None:
            self.clock.finish(end)
            if self._capturing:
                self._switch_capture(self.clock)
        self.calls.write(before=math.inf)

    def release(self) -> None:
        self.collections.stop()
        if self.tracing.collector is not None:
            self.tracing.collector = None
            self.adapter.stop_trace()
        if self.ranges is not None:
            self.ranges.close()
        if self.host is not None:
            self.host.close()
        self.clock = self.ranges = None

    def _attach_ranges(self) -> None:
        self.ranges = self.ranges or attached_ranges()
        self.follows_phases |= self.ranges is not None

    def _accumulating(self) -> bool:
        """Micro-batches before the first update will be joined, but a range cannot be."""
        return self._log.index > 0 and self._log.provisional and self.adapter.has_optimizer()

    def _switch_capture(self, clock: DeviceClock) -> None:
        self._capturing = not self._capturing
        if self.ranges is not None:
            self.ranges.end_step()
        clock.device.set_capture(self._capturing)

    def _read_counters(self) -> None:
        assert self.host is not None
        now, adapter, writer = perf_counter(), self.adapter, self._journal.writer
        is_early = self._log.index <= EARLY_STEPS
        if not is_early:
            self.next_reading = now + READING_INTERVAL_S
        slow = _NOT_READ
        if is_early or now >= self._next_slow_reading:
            self._next_slow_reading = now + SLOW_READING_INTERVAL_S
            slow = *self.host.read_memory(), adapter.compile_count()
            if is_early or now >= self._next_review:
                self._next_review = now + REVIEW_INTERVAL_S
                self._follow_device()
                self._journal.facts(**adapter.settings())
        writer.row("host", now, *self.host.read_cpu(), *slow, adapter.queue_busy_s())
        if self.clock is not None and (counters := self.clock.device.allocator_counters()):
            writer.row("allocator", now, *counters)

    def _follow_device(self) -> None:
        device = self.adapter.find_device()
        if device is not None and (self.clock is None or self.clock.device is not device):
            self.clock, self.follows_phases = DeviceClock(device, self._journal, self.calls), True
            self.clock.mark(OTHER)
            self._journal.facts(device=device.name)
