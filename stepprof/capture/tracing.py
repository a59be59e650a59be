"""Chooses the few steps whose ops are traced, and collects those ops."""

import time
from collections import deque
from collections.abc import Sequence

from stepprof.capture.adapter import Adapter
from stepprof.capture.journal import Journal, LiveCallSite
from stepprof.capture.step_log import OWN, StepLog

FIRST_TRACED_STEP = 6
LAST_TRY_STEP = 29
MAX_OPS = 20_000
MAX_DISTINCT_OPS = 2_000
BUDGET_SHARE = 0.01
MIN_BUDGET_S = 0.02
MAX_SLOW_TRACES = 3
SLOW_RATIO, SLOW_EXCESS_S = 2.0, 0.005
UNSEEN_COST_S = 5e-6  # of each op's trip into Python, which no clock of ours covers


class OpCollector:
    """The ops of one step, summed by op and line. An adapter fills it."""

    def __init__(self, reason: str, budget_s: float = float("inf")) -> None:
        self.reason = reason
        self.full = False
        self.own_s = 0.0
        self.waited_s = 0.0  # for queued work, to time it: no cost, but no part of a normal step
        self.modules: list[str] = []  # the path of the module that is running
        self.ops: dict[tuple[object, ...], tuple[LiveCallSite, list[float]]] = {}
        self._budget_s = budget_s
        self._count = 0

    def add(
        self,
        call: LiveCallSite,
        seconds: float,
        size: int = 0,
        syncs: int = 0,
        explicit: bool = False,
    ) -> None:
        key = (call.op, call.kind, call.device, call.site.key, explicit)
        sums = self.ops.setdefault(key, (call, [0, 0.0, 0, 0]))[1]
        for column, amount in enumerate((1, seconds, size, syncs)):
            sums[column] += amount
        self._count += 1
        self.own_s += UNSEEN_COST_S
        self.full = (
            self._count >= MAX_OPS
            or len(self.ops) >= MAX_DISTINCT_OPS
            or self.own_s > self._budget_s
        )


class Tracing:
    """One normal step soon after warm-up; then the next slow one, when its beat is known."""

    def __init__(self, log: StepLog, journal: Journal, chosen: Sequence[int] | None) -> None:
        self._log, self._journal = log, journal
        self._chosen = None if chosen is None else frozenset(chosen)
        self.collector: OpCollector | None = None
        self._began = time.perf_counter()
        self.has_plans = True  # else `start_step` has nothing to do
        self._slow_s = float("inf")
        self._slow: deque[int] = deque(maxlen=3)
        self._corrections = 0
        self._need_normal = True
        self._normal_cost_s = self._spent_s = 0.0
        self._slow_traces = 0
        self._traced_gaps: set[int] = set()

    def end_step(self, adapter: Adapter, end: float) -> None:
        log, collector = self._log, self.collector
        if log.start is None:
            return
        seconds = end - log.start
        if collector is not None:
            adapter.stop_trace()
            log.sums[OWN] = min(collector.own_s + collector.waited_s, seconds)
            seconds -= log.sums[OWN]
        if log.index < 64 or not log.index % 64:
            self._slow_s = SLOW_RATIO * (log.typical() or float("inf")) + SLOW_EXCESS_S
            self.has_plans = True
        slow = seconds > self._slow_s
        if slow and log.index:
            self._slow.append(log.index)
            self.has_plans = True
        if collector is not None:
            self._write(collector, slow)

    def start_step(self, adapter: Adapter) -> None:
        index = self._log.index
        if self._corrections != self._log.corrections:  # step numbers meant something else
            self._corrections = self._log.corrections
            self._need_normal |= index <= FIRST_TRACED_STEP
            self._slow.clear()
        awaits_beat = len(self._slow) > 1 and index < 2 * self._slow[-1] - self._slow[-2]
        self.has_plans = awaits_beat or self._chosen is not None
        collector = self._plan(index)
        if collector is not None and adapter.start_trace(collector):
            self.collector = collector

    def _plan(self, index: int) -> OpCollector | None:
        if self._chosen is not None:
            return OpCollector("chosen") if self._log.number in self._chosen else None
        gap = self._beat(index)
        if self._need_normal:
            wanted = FIRST_TRACED_STEP <= index <= LAST_TRY_STEP and not gap
            return OpCollector("normal") if wanted else None
        if not gap or gap in self._traced_gaps or self._slow_traces >= MAX_SLOW_TRACES:
            return None
        allowance = max(BUDGET_SHARE * (time.perf_counter() - self._began), MIN_BUDGET_S)
        if self._normal_cost_s > allowance - self._spent_s:
            return None
        self._slow_traces += 1
        self._traced_gaps.add(gap)
        return OpCollector("slow", max(allowance - self._spent_s, 2 * self._normal_cost_s))

    def _beat(self, index: int) -> int:
        """The period, if the last slow steps predict that this one is slow."""
        if len(self._slow) < 2:
            return 0
        gap = self._slow[-1] - self._slow[-2]
        return gap if gap > 1 and index == self._slow[-1] + gap else 0

    def _write(self, collector: OpCollector, slow: bool) -> None:
        self.collector = None
        start, writer = self._log.start, self._journal.writer
        if collector.reason == "normal":
            self._normal_cost_s = collector.own_s
            # Tracing costs more than we can measure, so only a clear stall counts as one here.
            self._need_normal = slow and self._slow_traces < 1
            self._slow_traces += self._need_normal
        elif collector.reason == "slow":
            self._spent_s += collector.own_s
            if not slow:
                self._traced_gaps.clear()
        for key, (call, sums) in collector.ops.items():
            writer.note("op", start, self._journal.call_site_fields(call), *sums, key[-1])
        writer.note("trace", start, collector.reason, collector.full)
