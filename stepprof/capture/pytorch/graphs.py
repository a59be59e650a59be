"""A replayed CUDA graph calls no module and no optimizer, so the replay stands in for them."""

import sys
from typing import Any
from weakref import WeakSet

import torch

from stepprof.capture.adapter import Adapter
from stepprof.capture.evaluation import LEARNING
from stepprof.capture.graph_pass import GraphPass
from stepprof.capture.patches import Patches, hide_frame
from stepprof.capture.recorder import Recorder


class GraphHooks:
    def __init__(self, recorder: Recorder, adapter: Adapter) -> None:
        self._recorder, self._adapter = recorder, adapter
        self._captured: Any = None
        self._training: WeakSet[Any] = WeakSet()

    def install(self, patches: Patches) -> None:
        patches.wrap(torch.cuda.CUDAGraph, "capture_begin", lambda f: self._wrap_edge(f, True))
        patches.wrap(torch.cuda.CUDAGraph, "capture_end", lambda f: self._wrap_edge(f, False))
        patches.wrap(torch.cuda.CUDAGraph, "replay", self._wrap_replay)

    def note_update(self) -> None:
        if self._captured is not None:
            self._training.add(self._captured)

    def _wrap_edge(self, original: Any, begins: bool) -> Any:
        def switch_capture(graph: Any, *args: Any, **kwargs: Any) -> Any:
            self._captured = None
            try:
                result = original(graph, *args, **kwargs)
            except BaseException as error:
                hide_frame(error)
                raise
            self._captured = graph if begins else None
            return result

        return switch_capture

    def _wrap_replay(self, original: Any) -> Any:
        def replay(graph: Any) -> Any:
            timed = None
            # PyTorch's own replays are inside a module or a compiled function, which is seen.
            if not sys._getframe(1).f_globals.get("__name__", "").startswith("torch."):
                trains = graph in self._training
                timed = GraphPass(self._recorder, self._adapter, id(graph), LEARNING, trains)
            try:
                return original(graph)
            except BaseException as error:
                hide_frame(error)
                raise
            finally:
                if timed is not None:
                    timed.end()

        return replay
