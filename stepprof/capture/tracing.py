"""Chooses the few steps whose ops are traced."""

import time
from collections.abc import Iterator, Sequence
from typing import Any

from stepprof.capture.adapter import Adapter
from stepprof.capture.forecast import ALIKE_RATIO, Forecast
from stepprof.capture.journal import Journal
from stepprof.capture.op_collector import OpCollector
from stepprof.capture.step_log import OWN, StepLog

FIRST_TRACED_STEP = 6
LAST_TRY_STEP = 29
BUDGET_SHARE = 0.01
MIN_BUDGET_S = 0.035
NORMAL_BUDGET_S = 1.5
MAX_SLOW_TRACES = 3
SLOW_RATIO, SLOW_EXCESS_S = 2.0, 0.005
REVIEW_STEPS = 64  # what counts as slow is set in each of so many first steps, and then this often


class Tracing:
    """One normal step soon after warm-up; then the next slow one, when its beat is known."""

    def __init__(self, log: StepLog, journal: Journal, chosen: Sequence[int] | None) -> None:
        self._log, self._journal = log, journal
        self._chosen = None if chosen is None else frozenset(chosen)
        self.collector: OpCollector | None = None
        self._began = time.perf_counter()
        self.has_plans = True  # else `start_step` has nothing to do
        self._slow_s = float("inf")
        self._forecast = Forecast()
        self._corrections = 0
        self._need_normal = True
        self._normal_cost_s = self._spent_s = 0.0
        self._slow_traces = 0
        self._traced_gaps: set[int] = set()
        self._longest_tried_s = 0.0
        self._head = -1, 0.0  # the last step to stall before its first hook, and for how long

    def note_head(self, seconds: float) -> None:
        """The step that is about to be cut has already run for so long."""
        self._head = self._log.index + 1, seconds

    def end_step(self, adapter: Adapter, end: float) -> None:
        log, collector = self._log, self.collector
        if log.start is None:
            return
        seconds = end - log.start
        review = log.index < REVIEW_STEPS or not log.index % REVIEW_STEPS
        if not (review or collector or seconds > self._slow_s):
            return
        self.has_plans = True
        if collector is not None:
            adapter.stop_trace()
            log.sums[OWN] = min(collector.own_s + collector.waited_s, seconds)
            seconds -= log.sums[OWN]
        if review:
            self._slow_s = SLOW_RATIO * (log.typical() or float("inf")) + SLOW_EXCESS_S
        slow = seconds > self._slow_s
        if slow and log.index:
            at_head = self._head[0] == log.index and self._head[1] > seconds / 2
            self._forecast.add(log.index, seconds, at_head)
        if collector is not None:
            saw_next = collector.reason == "slow" and self._head[0] == log.index + 1 and not slow
            self._write(collector, slow or saw_next, end if saw_next else log.start)

    def start_step(self, adapter: Adapter) -> None:
        index = self._log.index
        if self._corrections != self._log.corrections:  # step numbers meant something else
            self._corrections = self._log.corrections
            self._need_normal |= index <= FIRST_TRACED_STEP
            self._forecast = Forecast()
        self.has_plans = index < self._forecast.due or self._chosen is not None
        collector = self._plan(index)
        if collector is not None and adapter.start_trace(collector):
            self.collector = collector

    def _plan(self, index: int) -> OpCollector | None:
        if self._chosen is not None:
            return OpCollector("chosen") if self._log.number in self._chosen else None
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
        self._journal.note_later(self._notes(start, collector))

    def _notes(self, start: float, collector: OpCollector) -> Iterator[list[Any]]:
        for key, (call, sums) in collector.ops.items():
            yield ["op", start, self._journal.call_site_fields(call), *sums, key[-1]]
        yield ["trace", start, collector.reason, collector.full]
