"""Chooses the few steps whose ops are traced, and keeps those whose modules are timed apart."""

import time
from collections.abc import Iterator, Sequence
from typing import Any

from stepprof.capture.adapter import Adapter
from stepprof.capture.device_clock import DeviceClock
from stepprof.capture.forecast import ALIKE_RATIO, Forecast
from stepprof.capture.journal import Journal
from stepprof.capture.live_steps import LiveSteps
from stepprof.capture.op_collector import OpCollector
from stepprof.capture.timed_steps import TimedSteps

FIRST_TRACED_STEP = 6
LAST_TRY_STEP = 29
BUDGET_SHARE = 0.01
MIN_BUDGET_S = 0.035
NORMAL_BUDGET_S = 1.5
MAX_SLOW_TRACES = 3
SLOW_RATIO, SLOW_EXCESS_S = 2.0, 0.005


class Tracing:
    """One normal step soon after warm-up; then the next slow one, when its beat is known."""

    def __init__(self, steps: LiveSteps, journal: Journal, chosen: Sequence[int] | None) -> None:
        self._steps, self._journal = steps, journal
        self._chosen = None if chosen is None else frozenset(chosen)
        self.collector: OpCollector | None = None
        self.timed = TimedSteps(journal, is_wanted=self._chosen != frozenset())
        self._began = time.perf_counter()
        self.has_plans = True  # Else a step of the usual length needs no call.
        self._forecast = Forecast()
        self._corrections = 0
        self._need_normal = True
        self._normal_cost_s = self._spent_s = 0.0
        self._slow_traces = 0
        self._traced_gaps: set[int] = set()
        self._longest_tried_s = 0.0
        self._last_fetch = 0.0, 0.0  # Its start, and what tracing had added to the step by then.

    def review(self) -> None:
        """Called now and then, as nothing else is while there are no plans."""
        steps = self._steps
        self.has_plans |= self.timed.is_due(steps.index) or self._corrections != steps.corrections

    def note_fetch(self, began: float) -> None:
        """Only when a fetch returns is it known to start a step."""
        if self.collector is not None:
            self._last_fetch = began, self.collector.own_s + self.collector.waited_s

    def end_step(self, adapter: Adapter, end: float, is_last: bool = False) -> None:
        """Called after a slow step, and after each one while there are plans."""
        steps, collector = self._steps, self.collector
        if steps.start is None:
            return
        self.has_plans = True
        seconds = end - steps.start
        added_s = timing_s = self.timed.end(steps.index, steps.start)
        if collector is not None:
            adapter.stop_trace()
            added_s += collector.own_s + collector.waited_s
            fetch_began, before_fetch_s = self._last_fetch
            if fetch_began == end:  # The trace ran on through the fetch that starts the next step.
                self._journal.writer.row("tracing", end, added_s - timing_s - before_fetch_s)
                added_s = timing_s + before_fetch_s
        if added_s or collector is not None:
            self._journal.writer.row("tracing", steps.start, min(added_s, seconds))
            seconds = max(seconds - added_s, 0.0)
        slow = seconds > SLOW_RATIO * (steps.typical() or float("inf")) + SLOW_EXCESS_S
        if slow and steps.index:
            self._forecast.add(steps.index, seconds)
        if collector is not None:
            # A stall at the top of the loop will be cut into the next step, and its trace with it.
            in_stall = slow and collector.reason == "slow" and not is_last
            self._write(collector, slow, (steps.start + end) / 2 if in_stall else steps.start)

    def start_step(self, adapter: Adapter, device: DeviceClock | None, after_slow: bool) -> None:
        index = self._steps.index
        if self._corrections != self._steps.corrections:  # step numbers meant something else
            self._corrections = self._steps.corrections
            self._need_normal |= index <= FIRST_TRACED_STEP
            self._forecast = Forecast()
            self.timed.start_again(index)
        collector = self._plan(index)
        if collector is not None:
            self._start_trace(adapter, collector, device)
        if adapter.has_own_queue:
            # Only a traced step waits for each op, and waiting more often would hide a full queue.
            if self.collector is not None and self.collector.reason != "slow":
                # A module gets its ops' times, without the backlog and the cost of waiting.
                traced = self.collector
                self.timed.start(
                    adapter, None, lambda: traced.own_s + traced.waited_s - traced.ops_s
                )
        elif self.collector is None and self._may_time(index, after_slow):
            self.timed.start(adapter, device)
        is_waiting = index < self._forecast.due or (self._need_normal and index < LAST_TRY_STEP)
        if self._chosen is not None:
            is_waiting = bool(self._chosen)
        is_waiting |= self.timed.is_near(index) and not adapter.has_own_queue
        self.has_plans = is_waiting or self.is_watching

    @property
    def is_watching(self) -> bool:
        return self.collector is not None or self.timed.clock is not None

    def _start_trace(
        self, adapter: Adapter, collector: OpCollector, device: DeviceClock | None
    ) -> None:
        try:
            if not adapter.start_trace(collector):
                return
            self.collector = collector
        except BaseException:  # A signal's handler raised, and nothing else would end this trace.
            adapter.stop_trace()
            raise
        if device is not None and collector.reason != "slow":
            device.begin_sketch(is_traced=True)

    def _may_time(self, index: int, after_slow: bool) -> bool:
        """A stall leaves cold caches, and the step that is expected to stall is no normal one."""
        return self.timed.is_due(index) and not after_slow and index != self._forecast.due

    def _plan(self, index: int) -> OpCollector | None:
        if self._chosen is not None:
            return OpCollector("chosen") if self._steps.number in self._chosen else None
        forecast = self._forecast
        if self._need_normal:
            wanted = FIRST_TRACED_STEP <= index <= LAST_TRY_STEP and index != forecast.due
            return OpCollector("normal", NORMAL_BUDGET_S) if wanted else None
        if index != forecast.due:
            return None
        enough = forecast.gap in self._traced_gaps or self._slow_traces >= MAX_SLOW_TRACES
        if enough and forecast.seconds < ALIKE_RATIO * self._longest_tried_s:
            return None
        allowance = max(BUDGET_SHARE * (time.perf_counter() - self._began), MIN_BUDGET_S)
        if self._normal_cost_s > allowance - self._spent_s:
            return None
        self._slow_traces += 1
        self._traced_gaps.add(forecast.gap)
        self._longest_tried_s = max(self._longest_tried_s, forecast.seconds)
        return OpCollector("slow", max(allowance - self._spent_s, 2 * self._normal_cost_s))

    def _write(self, collector: OpCollector, slow: bool, start: float) -> None:
        self.collector = None
        if collector.reason == "normal":
            self._normal_cost_s = collector.own_s
            # Tracing costs more than we can measure, so only a clear stall counts as one here.
            self._need_normal = slow and self._slow_traces < 1
            self._slow_traces += self._need_normal
        elif collector.reason == "slow":
            self._spent_s += collector.own_s
            if not slow:
                self._traced_gaps.clear()
        self._journal.note_later(self._notes, start, collector)

    def _notes(self, start: float, collector: OpCollector) -> Iterator[list[Any]]:
        for key, (call, sums) in collector.ops.items():
            yield ["op", start, self._journal.call_site_fields(call), *sums, key[-1]]
        yield ["trace", start, collector.reason, collector.full]
