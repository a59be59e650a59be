"""Hands out the steps that are inspected, and the rate of sampling, under one budget."""

import math
from collections.abc import Callable
from time import perf_counter
from typing import Any, NamedTuple, Protocol

from stepprof.capture.core.events import notify
from stepprof.capture.core.inspection.budget import Budget
from stepprof.capture.core.inspection.forecast import Forecast
from stepprof.capture.core.journal import Journal
from stepprof.capture.core.live_steps import LiveSteps

SLOW_RATIO, SLOW_EXCESS_S = 2.0, 0.005
TABLES = {"tracing": "time:d own_s:f:amount"}


class Offer(NamedTuple):
    """A step that has just begun."""

    index: int  # type: ignore[assignment]
    age_s: float  # Of the run.
    allowance_s: float  # What inspecting it may cost.
    is_after_slow_step: bool
    forecast: Forecast


class Inspection:
    """One step's inspection."""

    is_required = False  # No report can do without it, or the user has asked for it. It is free.
    allows_probes = False  # `Events.batch` and `Events.updated` would not disturb it.

    def start(self) -> bool:
        """False if it is not possible now."""
        raise NotImplementedError

    def stop(self, end: float) -> float:
        """Returns what it has added to its step. It may be called again, or without a start."""
        raise NotImplementedError

    def conclude(self, start: float, end: float, was_slow: bool, is_last: bool) -> None:
        """Write down what was found. It is not called for a step that is given up."""


class Inspector(Protocol):
    is_routine: bool  # It would take any step, so it gives way to those that want a certain one.

    def next_index(self, index: int, forecast: Forecast) -> float:
        """The first step after `index` that it must be offered. Others are offered now and then."""

    def plan(self, offer: Offer) -> Inspection | None: ...

    def start_again(self, index: int) -> None:
        """Earlier steps have turned out to be no steps, or only parts of one."""


class Scheduler:
    def __init__(self, steps: LiveSteps, journal: Journal) -> None:
        self._steps, self._journal = steps, journal
        self.allows_probes = False
        self._inspectors: list[Inspector] = []
        self._budget, self._forecast = Budget(), Forecast()
        self._running: tuple[Inspector, Inspection] | None = None
        self._began: float | None = None
        self._added_s = 0.0  # To the running step, by others than its inspection.
        self._corrections = 0
        journal.declare(TABLES)

    def add(self, inspector: Inspector) -> None:
        self._inspectors = sorted([*self._inspectors, inspector], key=lambda each: each.is_routine)

    def sampling_interval(self, age_s: float, sample_s: float) -> float:
        return self._budget.sampling_interval(age_s, sample_s)

    def probe(self, listeners: list[Callable[[Any], object]], value: object) -> None:
        """Call it only while `allows_probes` is true."""
        began = perf_counter()
        notify(listeners, value)
        self.add_cost(perf_counter() - began)

    def add_cost(self, seconds: float) -> None:
        """Someone who works along with the running inspection has added so much to its step."""
        self._added_s += seconds

    def note_cost_at(self, time: float, seconds: float) -> None:
        """An inspection has added so much to another step than its own."""
        self._journal.row("tracing", time, seconds)

    def start_step(self, at: float, is_after_slow_step: bool) -> float:
        """Returns the index of the next step whose start it must hear of."""
        index = self._steps.index
        self._began = at if self._began is None else self._began
        if self._corrections != self._steps.corrections:
            self._corrections, self._forecast = self._steps.corrections, Forecast()
            for inspector in self._inspectors:
                inspector.start_again(index)
        age_s, next_index = at - self._began, math.inf
        for inspector in self._inspectors:
            allowance_s = self._budget.left_s(age_s, inspector.is_routine)
            offer = Offer(index, age_s, allowance_s, is_after_slow_step, self._forecast)
            if (inspection := inspector.plan(offer)) is not None:
                self._running = inspector, inspection  # It must stop, even if interrupted.
                if inspection.start():
                    self.allows_probes = inspection.allows_probes
                    return 0
                self._running = None
            next_index = min(next_index, inspector.next_index(index, self._forecast))
        return next_index

    def end_step(self, end: float, is_last: bool = False) -> None:
        """It hears at least of the end of each inspected step, and of each slow one."""
        steps, running = self._steps, self._running
        if steps.start is None:
            self.abandon()
            return
        seconds = end - steps.start
        if running is not None:
            inspector, inspection = running
            self.allows_probes = False
            added_s = inspection.stop(end) + self._added_s
            self._running, self._added_s = None, 0.0
            self.note_cost_at(steps.start, min(added_s, seconds))
            self._budget.spend(0.0 if inspection.is_required else added_s, inspector.is_routine)
            seconds = max(seconds - added_s, 0.0)
        was_slow = seconds > SLOW_RATIO * (steps.typical() or math.inf) + SLOW_EXCESS_S
        if was_slow and steps.index:
            self._forecast.add(steps.index, seconds)
        if running is not None:
            running[1].conclude(steps.start, end, was_slow, is_last)

    def close(self) -> None:
        """No step is inspected from now on, not even the running one."""
        self._inspectors = []
        self.abandon()

    def abandon(self) -> None:
        self.allows_probes = False
        if self._running is not None:
            self._running[1].stop(perf_counter())
            self._running, self._added_s = None, 0.0
