"""Follows the capture of device graphs, and times their replays.

A replay calls no module and no optimizer, so it stands in for them.
"""

import sys
from typing import Any

import torch

from stepprof.capture.patching.observer import RAISED, Arguments, Keywords, Observer
from stepprof.capture.patching.patches import Patches
from stepprof.capture.pytorch.devices.driver_access import DriverAccess
from stepprof.capture.spans.graph_pass import GraphPass, GraphSpans
from stepprof.steps.calls import LEARNING

_GRAPH_CLASSES = (("cuda", "CUDAGraph"), ("xpu", "XPUGraph"), ("accelerator", "Graph"))
# After so many replays of a graph that we did not see captured, and no update, it holds the update.
REPLAYS_WITHOUT_UPDATE = 16
MAX_GRAPHS = 4096


class GraphHooks:
    def __init__(self, spans: GraphSpans, driver: DriverAccess) -> None:
        self._spans, self._driver = spans, driver
        self.captures = driver.captures
        self._holds_update: dict[int, bool] = {}  # Of each graph that we saw captured, by its id.
        self._unknown_replays = 0

    @property
    def may_hide_updates(self) -> bool:
        return self._unknown_replays >= REPLAYS_WITHOUT_UPDATE

    def install(self, patches: Patches, observer: Observer) -> None:
        around = observer.around
        for module, name in _GRAPH_CLASSES:
            graph: Any = getattr(getattr(torch, module, None), name, None)
            patches.wrap(graph, "capture_begin", around(self._begin_capture, self._end_if_refused))
            # Recent releases can end a capture in two halves, of which this is the first.
            for ending in ("capture_end", "capture_end_pre"):
                patches.wrap(graph, ending, around(lambda args, _: id(args[0]), self._end_capture))
            patches.wrap(graph, "replay", around(self._enter_replay, self._spans.leave))

    def note_update(self) -> None:
        """Call it during a capture. That may be another thread's, which the update is not in."""
        if not torch.cuda.is_initialized() or torch.cuda.is_current_stream_capturing():  # type: ignore[no-untyped-call]
            self._holds_update |= dict.fromkeys(self.captures.copy(), True)

    def _begin_capture(self, args: Arguments, _: Keywords) -> int | None:
        graph = id(args[0])
        if graph in self.captures:  # PyTorch will refuse this call, and the first capture goes on.
            return None
        if len(self._holds_update) >= MAX_GRAPHS:
            self._holds_update.clear()
        self._holds_update[graph] = False
        self._driver.begin_capture(graph)
        return graph

    def _end_if_refused(self, graph: int, result: object) -> None:
        if result is RAISED:
            self._driver.end_capture(graph)

    def _end_capture(self, graph: int, _: object) -> None:
        self._driver.end_capture(graph)

    def _enter_replay(self, args: Arguments, _: Keywords) -> GraphPass | None:
        # PyTorch's own replays are inside a module or a compiled function, which is seen.
        if sys._getframe(2).f_globals.get("__name__", "").startswith("torch."):
            return None
        holds_update = self._holds_update.get(id(args[0]))
        self._unknown_replays += holds_update is None
        return self._spans.enter(args[0], LEARNING, holds_update)
