"""Hooks on the backward pass, optimizers and nn.Graph, none of which has hooks of its own."""

import sys
from time import perf_counter
from typing import Any

import oneflow as flow

from stepprof.capture.adapter import Adapter
from stepprof.capture.evaluation import INFERENCE, LEARNING
from stepprof.capture.graph_pass import GraphPass
from stepprof.capture.oneflow.ops import OpTracer
from stepprof.capture.oneflow.tensors import tensors_in
from stepprof.capture.patches import Patches, hide_frame
from stepprof.capture.recorder import NOT_ENTERED, Recorder


class TrainingHooks:
    def __init__(self, recorder: Recorder, adapter: Adapter, tracer: OpTracer) -> None:
        self._recorder, self._adapter, self._tracer = recorder, adapter, tracer
        self.made_optimizer = False
        self.compiled_graphs = 0

    def install(self, patches: Patches) -> None:
        # Patched where they are looked up on each call, so that names imported earlier count too.
        autograd = sys.modules["oneflow.autograd.autograd"]
        patches.wrap(autograd, "backward_api", lambda f: self._wrap_backward(f, accumulates=True))
        patches.wrap(autograd, "grad_api", lambda f: self._wrap_backward(f, accumulates=False))
        # Each optimizer keeps its own copy of step(), which runs inside this context manager.
        optimizers = sys.modules["oneflow.optim.optimizer"]
        patches.wrap(optimizers.Optimizer, "__init__", self._wrap_optimizer_init)
        guard = optimizers._SourceOpOnlyResourceDependenceMode
        patches.wrap(guard, "__enter__", self._wrap_update_start)
        patches.wrap(guard, "__exit__", self._wrap_update_end)
        patches.wrap(flow.nn.Graph, "__call__", self._wrap_graph_call)
        patches.wrap(flow.nn.Graph, "_compile", self._wrap_compile)

    def _wrap_backward(self, original: Any, accumulates: bool) -> Any:
        recorder, traced = self._recorder, self._tracer.wrap(original, "backward")
        is_building_graph = flow._oneflow_internal.lazy_mode.is_enabled

        def run_backward(*args: Any) -> Any:
            token = NOT_ENTERED
            if not is_building_graph():
                token = recorder.enter_backward(self._adapter, accumulates)
            try:
                return traced(*args)
            except BaseException as error:
                hide_frame(error)
                raise
            finally:
                if token != NOT_ENTERED:
                    recorder.leave(token)

        return run_backward

    def _wrap_optimizer_init(self, original: Any) -> Any:
        def initialise(*args: Any, **kwargs: Any) -> None:
            self.made_optimizer = True
            try:
                original(*args, **kwargs)
            except BaseException as error:
                hide_frame(error)
                raise

        return initialise

    def _wrap_update_start(self, original: Any) -> Any:
        def enter(guard: Any) -> Any:
            frame = sys._getframe(1)
            optimizer = getattr(frame.f_locals.get("step"), "__self__", None)
            token = self._recorder.enter_update(self._adapter, _identity(optimizer), frame)
            guard.stepprof_update = token, type(optimizer)
            return original(guard)

        return enter

    def _wrap_update_end(self, original: Any) -> Any:
        def leave(guard: Any, *exception: Any) -> Any:
            result = original(guard, *exception)
            token, kind = getattr(guard, "stepprof_update", (NOT_ENTERED, None))
            if token != NOT_ENTERED:
                self._recorder.leave_update(token, kind)
            return result

        return leave

    def _wrap_graph_call(self, original: Any) -> Any:
        recorder = self._recorder
        traced = self._tracer.wrap(self._unwatched(original), "oneflow.nn.Graph")

        def call_graph(graph: Any, /, *args: Any, **kwargs: Any) -> Any:
            if recorder.on_module is not None and recorder.on_thread():
                recorder.on_module(type(graph))
            trains = bool(vars(graph).get("_opts"))
            shapes = [tuple(tensor.shape) for tensor in tensors_in((*args, *kwargs.values()))]
            role = LEARNING if trains else INFERENCE
            timed = GraphPass(recorder, self._adapter, id(graph), role, trains, shapes)
            try:
                return traced(graph, *args, **kwargs)
            except BaseException as error:
                hide_frame(error)
                raise
            finally:
                timed.end()

        return call_graph

    def _wrap_compile(self, original: Any) -> Any:
        recorder, unwatched = self._recorder, self._unwatched(original)

        def compile_graph(graph: Any, /, *args: Any, **kwargs: Any) -> Any:
            began = perf_counter()
            try:
                return unwatched(graph, *args, **kwargs)
            except BaseException as error:
                hide_frame(error)
                raise
            finally:
                self.compiled_graphs += 1
                if not recorder.off:
                    site, seconds = recorder.sites.at(sys._getframe()), perf_counter() - began
                    recorder.journal.event("compile", began, seconds, site, type(graph).__name__)

        return compile_graph

    def _unwatched(self, original: Any) -> Any:
        tracer = self._tracer

        def call(*args: Any, **kwargs: Any) -> Any:
            outer, tracer.in_graph = tracer.in_graph, True
            try:
                return original(*args, **kwargs)
            except BaseException as error:
                hide_frame(error)
                raise
            finally:
                tracer.in_graph = outer

        return call


def _identity(optimizer: Any) -> int:
    """An optimizer that is made anew over the same parameters is the same one to us."""
    try:
        return id(optimizer.param_groups[0].parameters[0])
    except (AttributeError, LookupError, TypeError):
        return id(optimizer)
