"""Everything that is read, started or stopped at a step's boundary."""

import gc
import math
import sys
from collections.abc import Callable
from time import perf_counter

from stepprof.capture.adapter import Adapter
from stepprof.capture.calls import CallLedger
from stepprof.capture.counters import HostCounters, core_count
from stepprof.capture.device_clock import DeviceClock
from stepprof.capture.journal import Journal
from stepprof.capture.options import Options
from stepprof.capture.ranges import Ranges, attached_ranges
from stepprof.capture.sites import Sites
from stepprof.capture.step_log import GC, OTHER, StepLog
from stepprof.capture.tracing import Tracing

# Counters are read at most this often. A slow step still gets a reading at each end.
READING_INTERVAL_S = 0.004
SETTINGS_INTERVAL_S = 2.0
GC_EVENT_S = 0.001


class Meters:
    def __init__(self, log: StepLog, journal: Journal, options: Options) -> None:
        self._log, self._journal, self._options = log, journal, options
        self.adapter = Adapter()
        self.host: HostCounters | None = None
        self.clock: DeviceClock | None = None
        self.calls = CallLedger(journal)
        self.tracing = Tracing(log, journal, options.trace_steps)
        self.ranges: Ranges | None = None
        self.on_collection: Callable[[float, float], None] = lambda began, seconds: None
        self._gc_sites = Sites()
        self._gc_began, self._gc_called = 0.0, False
        self._next_reading = self._next_settings = 0.0
        self._capturing = False
        self._nsys_steps = frozenset(options.nsys_steps)

    def use(self, adapter: Adapter) -> None:
        self.adapter = adapter
        self.ranges = self.ranges or attached_ranges()
        self._journal.facts(framework=adapter.name)

    def start(self) -> None:
        self.ranges = self.ranges or attached_ranges()
        self.host = HostCounters(self._journal)
        self._journal.facts(cores=core_count(), sync_each_step=self._options.sync_each_step)
        gc.callbacks.append(self._time_collection)

    def follow_thread(self) -> None:
        if self.host is not None:
            self.host.close()
            self.host = HostCounters(self._journal)

    def start_step(self, at: float) -> None:
        index, clock = self._log.index, self.clock
        if clock is not None:
            clock.mark(OTHER, always=True)
        if at >= self._next_reading or index < 3:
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
        if self.tracing.has_plans:
            self.tracing.start_step(self.adapter)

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
            self._next_settings = self.host.next_slow_reading = 0.0
            self._read_counters()
        if self.clock is not None:
            self.clock.finish(end)
            if self._capturing:
                self._switch_capture(self.clock)
        self.calls.write(before=math.inf)

    def release(self) -> None:
        if self._time_collection in gc.callbacks:
            gc.callbacks.remove(self._time_collection)
        if self.tracing.collector is not None:
            self.tracing.collector = None
            self.adapter.stop_trace()
        if self.ranges is not None:
            self.ranges.close()
        if self.host is not None:
            self.host.close()
        self.clock = self.ranges = None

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
        now, writer = perf_counter(), self._journal.writer
        self._next_reading = now + READING_INTERVAL_S
        totals = self.adapter.compile_count(), self.adapter.queue_busy_s()
        writer.row("host", now, *self.host.read(now), *totals)
        device = self.adapter.find_device()
        if device is not None:
            if self.clock is None or self.clock.device is not device:
                self.clock = DeviceClock(device, self._journal, self.calls)
                self.clock.mark(OTHER)
                self._journal.facts(device=device.name)
            counters = device.allocator_counters()
            if counters is not None:
                writer.row("allocator", now, *counters)
        if now >= self._next_settings or self._log.index == 3:
            self._next_settings = now + SETTINGS_INTERVAL_S
            self._journal.facts(**self.adapter.settings())

    def _time_collection(self, stage: str, info: dict[str, int]) -> None:
        if stage == "start":
            # The collector starts by itself only when the young generation has passed its limit.
            self._gc_called = not gc.isenabled() or gc.get_count()[0] < gc.get_threshold()[0]
            self._gc_began = perf_counter()
            return
        seconds = perf_counter() - self._gc_began
        if not self._gc_began:
            return
        self._log.sums[GC] += seconds
        if seconds > GC_EVENT_S:
            how = "called" if self._gc_called else f"generation {info['generation']}"
            site = self._gc_sites.at(sys._getframe())
            self._journal.event("gc", self._gc_began, seconds, site, how)
            self.on_collection(self._gc_began, seconds)
