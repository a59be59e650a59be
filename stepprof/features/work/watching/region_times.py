"""Times each compiled graph, forward and backward, in a few steps of its own."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from stepprof.capture.core.device import DeviceClock, Tally
from stepprof.capture.core.events import Ending, stop_listening
from stepprof.capture.core.inspection.forecast import Forecast
from stepprof.capture.core.inspection.scheduler import Inspection, Offer
from stepprof.capture.core.inspection.stopwatch import Edges, Stopwatch
from stepprof.capture.core.instrument import Core
from stepprof.capture.patching import torch_internals as internals
from stepprof.features.work.watching.graph_breaks import site_of
from stepprof.features.work.watching.regions import Region, Regions

FIRST_STEP, GAP, COUNT = 8, 6, 3


class RegionTimes:
    is_routine = True

    def __init__(self, core: Core, regions: Regions) -> None:
        self._core, self._regions = core, regions
        self._device: DeviceClock | None = None
        self._next_index, self._count = FIRST_STEP, 0
        core.events.device.append(self._follow_device)
        core.scheduler.add(self)

    def next_index(self, index: int, forecast: Forecast) -> float:
        if not self._regions or self._count >= COUNT:
            return math.inf
        return self._next_index if index < self._next_index else math.inf

    def start_again(self, index: int) -> None:
        if index <= FIRST_STEP:
            self._next_index, self._count = FIRST_STEP, 0

    def plan(self, offer: Offer) -> Inspection | None:
        is_due = self._regions and self._count < COUNT and offer.index >= self._next_index
        is_unfit = offer.is_after_slow_step or offer.index == offer.forecast.due
        if not is_due or is_unfit or (self._count and offer.allowance_s <= 0):
            return None
        self._next_index, self._count = offer.index + GAP, self._count + 1
        if self._device is not None:
            self._device.mark_every_phase()
        return _TimedRegions(self._core, self._regions, Stopwatch(self._device))

    def _follow_device(self, clock: DeviceClock | None) -> None:
        self._device = clock


@dataclass
class _Times:
    calls: int = 0
    forward: Tally = field(default_factory=Tally)
    backward: Tally = field(default_factory=Tally)


class _TimedRegions(Inspection):
    def __init__(self, core: Core, regions: Regions, watch: Stopwatch) -> None:
        self._core, self._regions, self._watch = core, regions, watch
        self._times: dict[Region, _Times] = {}
        self._edges: Edges = []
        self._is_running = False

    def start(self) -> bool:
        self._is_running = True
        self._regions.listen(self._enter)
        self._core.events.backward.append(self._enter_backward)
        return True

    def stop(self, end: float) -> float:
        self._regions.stop_listening()
        stop_listening(self._core.events.backward, self._enter_backward)
        was_running, self._is_running, start = self._is_running, False, self._core.steps.start
        if not (was_running and self._times):
            return 0.0
        note_later = self._core.journal.note_later
        self._watch.finish(lambda: None if start is None else note_later(self._notes, start))
        return self._watch.added_s

    def _enter(self, region: Region, _: object) -> Callable[[], None]:
        self._watch.stop()
        times, outer = self._times.setdefault(region, _Times()), self._watch.tally
        times.calls += 1
        self._edges.append((internals.next_graph_node(), times.backward))
        self._watch.start(times.forward)

        def leave() -> None:
            self._watch.stop()
            self._edges.append((internals.next_graph_node(), None))
            self._watch.start(outer)

        return leave

    def _enter_backward(self, roots: Any) -> Ending | None:
        adapter = self._core.recorder.adapter
        if not self._core.recorder.on_thread() or adapter.is_in_backward():
            return None
        return adapter.split_backward(self._watch, roots, self._edges, None, [])

    def _notes(self, start: float) -> Iterator[list[Any]]:
        for region, times in self._times.items():
            stack = self._core.journal.stack_number(site_of(region.graph.first_lines))
            spent = {"forward": times.forward.as_note(), "backward": times.backward.as_note()}
            fields = {"number": region.number, "calls": times.calls, **spent}
            yield ["entry", start, "region", stack, fields]
