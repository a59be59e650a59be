"""A replayed CUDA graph calls no module and no optimizer, so the replay stands in for them."""

import sys

import torch

from stepprof.capture.graph_pass import GraphPass
from stepprof.capture.hooks import Hooks
from stepprof.capture.importlib_bootstrap_style import RAISED, Arguments, Keywords
from stepprof.capture.patches import Patches
from stepprof.steps.calls import LEARNING


class GraphHooks:
    def __init__(self, hooks: Hooks) -> None:
        self._hooks = hooks
        self.captured = 0
        self._training: set[int] = set()  # The graphs that hold an update.

    def install(self, patches: Patches) -> None:
        graph, around = torch.cuda.CUDAGraph, self._hooks.observer.around
        patches.wrap(graph, "capture_begin", around(self._end_capture, self._begin_capture))
        patches.wrap(graph, "capture_end", around(self._end_capture))
        patches.wrap(graph, "replay", around(self._enter_replay, lambda timed, _: timed.end()))

    def note_update(self) -> None:
        self._training.add(self.captured)

    def _end_capture(self, args: Arguments, _: Keywords) -> int:
        self.captured = 0
        return id(args[0])

    def _begin_capture(self, graph: int, result: object) -> None:
        self._training.discard(graph)  # An earlier graph may have had this address.
        self.captured = 0 if result is RAISED else graph

    def _enter_replay(self, args: Arguments, _: Keywords) -> GraphPass | None:
        # PyTorch's own replays are inside a module or a compiled function, which is seen.
        if sys._getframe(2).f_globals.get("__name__", "").startswith("torch."):
            return None
        return GraphPass(self._hooks, args[0], LEARNING, id(args[0]) in self._training)
