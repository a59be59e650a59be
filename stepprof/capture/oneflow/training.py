"""Hooks on the backward pass, optimizers and nn.Graph, none of which has hooks of its own."""

import sys
from time import perf_counter
from typing import Any

import oneflow as flow

from stepprof.capture.core.adapter import Adapter
from stepprof.capture.core.events import notify
from stepprof.capture.core.instrument import Core
from stepprof.capture.core.recorder import NOT_ENTERED, Token
from stepprof.capture.oneflow.ops import OpTracer
from stepprof.capture.patching.observer import Arguments, Keywords
from stepprof.capture.patching.ownership import ignoring
from stepprof.capture.patching.patches import Patches
from stepprof.capture.spans.graph_pass import GraphPass, GraphSpans
from stepprof.steps.calls import BACKWARD, INFERENCE, LEARNING, UPDATE


class TrainingHooks:
    def __init__(self, core: Core, adapter: Adapter, graphs: GraphSpans, tracer: OpTracer) -> None:
        self._core, self._recorder, self._adapter = core, core.recorder, adapter
        self._graphs, self._tracer = graphs, tracer
        self.made_optimizer = False
        self.compiled_graphs = 0
        self._around = tracer.observer.around
        self._updates: dict[int, Token] = {}  # They are kept by the id of their guard.

    def install(self, patches: Patches) -> None:
        # Patched where they are looked up on each call, so that names imported earlier count too.
        autograd = sys.modules["oneflow.autograd.autograd"]
        patches.wrap(autograd, "backward_api", lambda f: self._wrap_backward(f, accumulates=True))
        patches.wrap(autograd, "grad_api", lambda f: self._wrap_backward(f, accumulates=False))
        # Each optimizer keeps its own copy of step(), which runs inside this context manager.
        optimizers = sys.modules["oneflow.optim.optimizer"]
        patches.wrap(optimizers.Optimizer, "__init__", self._around(self._note_optimizer))
        guard = optimizers._SourceOpOnlyResourceDependenceMode
        patches.wrap(guard, "__enter__", self._around(self._enter_update))
        patches.wrap(guard, "__exit__", self._around(self._find_update, self._recorder.leave))
        patches.wrap(flow.nn.Graph, "__call__", self._wrap_graph_call)
        patches.wrap(flow.nn.Graph, "_compile", self._wrap_compile)

    def _wrap_backward(self, original: Any, accumulates: bool) -> Any:
        recorder = self._recorder

        def enter(*_: object) -> Token | None:
            if flow._oneflow_internal.lazy_mode.is_enabled():
                return None
            return recorder.enter(self._adapter, sys._getframe(2), BACKWARD, 0, int(accumulates))

        traced = self._tracer.wrap(original, "backward")
        return self._around(enter, recorder.leave)(traced)

    def _note_optimizer(self, *_: object) -> None:
        self.made_optimizer = True

    def _enter_update(self, args: Arguments, _: Keywords) -> None:
        frame = sys._getframe(2)
        optimizer = getattr(frame.f_locals.get("step"), "__self__", None)
        identity, kind = _identity(optimizer), type(optimizer)
        token = self._recorder.enter(self._adapter, frame, UPDATE, identity, 0, kind)
        if token is not NOT_ENTERED:
            self._updates[id(args[0])] = token

    def _find_update(self, args: Arguments, _: Keywords) -> Token | None:
        return self._updates.pop(id(args[0]), None)

    def _wrap_graph_call(self, original: Any) -> Any:
        recorder = self._recorder

        def enter(args: Arguments, kwargs: Keywords) -> GraphPass:
            graph = args[0]
            if recorder.on_thread():
                notify(self._core.events.before_module, type(graph))
            trains = bool(vars(graph).get("_opts"))
            role = LEARNING if trains else INFERENCE
            return self._graphs.enter(graph, role, trains, (*args[1:], *kwargs.values()))

        traced = self._tracer.wrap(self._unwatched(original), "oneflow.nn.Graph")
        return self._around(enter, self._graphs.leave)(traced)

    def _wrap_compile(self, original: Any) -> Any:
        recorder = self._recorder

        def leave(state: tuple[float, str], _: object) -> None:
            began, name = state
            self.compiled_graphs += 1
            if not recorder.is_off:
                site, seconds = self._core.sites.at(sys._getframe()), perf_counter() - began
                self._core.journal.event("compile", began, seconds, site, name)

        around = self._around(lambda args, _: (perf_counter(), type(args[0]).__name__), leave)
        return around(self._unwatched(original))

    def _unwatched(self, original: Any) -> Any:
        tracer = self._tracer

        def enter(*_: object) -> bool:
            outer, tracer.in_graph = tracer.in_graph, True
            return outer

        def leave(outer: bool, _: object) -> None:
            tracer.in_graph = outer

        return self._around(enter, leave)(original)


def _identity(optimizer: Any) -> int:
    """An optimizer that is made anew over the same parameters is the same one to us."""
    with ignoring(AttributeError, LookupError, TypeError):
        return id(optimizer.param_groups[0].parameters[0])
    return id(optimizer)
