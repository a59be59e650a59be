"""Hooks on the backward pass, optimizers and the gradient scaler."""

import sys
from time import perf_counter
from types import FrameType
from typing import Any

import torch
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from stepprof.capture.hooks import Hooks
from stepprof.capture.patches import Patches, hide_frame
from stepprof.capture.pytorch.compiler import is_building_graph, is_compiling
from stepprof.capture.pytorch.graphs import GraphHooks
from stepprof.capture.pytorch.ops import OpTracer
from stepprof.capture.recorder import NOT_ENTERED
from stepprof.capture.sites import Site


class TrainingHooks:
    def __init__(self, hooks: Hooks, tracer: OpTracer) -> None:
        self._hooks, self._tracer = hooks, tracer
        self._recorder, self._adapter = hooks.recorder, hooks.adapter
        # The update in progress: its token, and the id and code of the frame that runs it.
        self._update: tuple[int, int, object] | None = None
        self._graphs = GraphHooks(hooks.recorder, hooks.adapter)
        self._anomaly_site: Site | None = None
        self._anomaly_noted = False

    def install(self, patches: Patches) -> None:
        # Both backward() and grad() end up here, and the compiler knows those two by identity.
        patches.wrap(torch.autograd, "_engine_run_backward", self._wrap_backward)
        patches.wrap(torch.amp.GradScaler, "step", self._wrap_scaler)
        patches.wrap(torch.autograd.detect_anomaly, "__enter__", self._wrap_anomaly_switch)
        patches.wrap(torch.autograd.set_detect_anomaly, "__init__", self._wrap_anomaly_switch)
        self._graphs.install(patches)
        before, after = self._make_optimizer_hooks()
        patches.on_undo(register_optimizer_step_pre_hook(before).remove)
        patches.on_undo(register_optimizer_step_post_hook(after).remove)

    def _wrap_backward(self, original: Any) -> Any:
        recorder, tracer = self._recorder, self._tracer

        def run_backward(*args: Any, **kwargs: Any) -> Any:
            if is_compiling():
                return original(*args, **kwargs)
            if self._update is not None:
                self._forget_failed_update()
            token = recorder.enter_backward(self._adapter, kwargs.get("accumulate_grad", False))
            if token != NOT_ENTERED and torch.is_anomaly_enabled() and not is_building_graph():
                self._note_anomaly_detection()
            # Under a dispatch mode some gradients come out differently.
            paused = tracer.mode is not None and tracer.pause()
            try:
                return original(*args, **kwargs)
            except BaseException as error:
                hide_frame(error)
                raise
            finally:
                if paused:
                    tracer.resume("backward")
                if token != NOT_ENTERED:
                    recorder.leave(token)

        return run_backward

    def _wrap_anomaly_switch(self, original: Any) -> Any:
        def switch(*args: Any, **kwargs: Any) -> None:
            unseen = is_compiling() or self._recorder.busy or is_building_graph()
            if not unseen and not torch.is_anomaly_enabled():
                self._anomaly_site = self._recorder.sites.at(sys._getframe())
            original(*args, **kwargs)

        return switch

    def _note_anomaly_detection(self) -> None:
        journal = self._recorder.journal
        if not self._anomaly_noted and self._recorder.log.index >= 2:
            self._anomaly_noted = True
            journal.facts(anomaly_detection=True)
            journal.event("debug_mode", perf_counter(), 0.0, self._anomaly_site)

    def _wrap_scaler(self, original: Any) -> Any:
        """The scaler may skip the optimizer, and that is still a step."""
        recorder = self._recorder

        def step(scaler: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
            if is_compiling():
                return original(scaler, optimizer, *args, **kwargs)
            token = recorder.enter_update(self._adapter, _identity(optimizer), sys._getframe())
            try:
                return original(scaler, optimizer, *args, **kwargs)
            except BaseException as error:
                hide_frame(error)
                raise
            finally:
                if token != NOT_ENTERED:
                    recorder.leave_update(token, type(optimizer))

        return step

    def _make_optimizer_hooks(self) -> tuple[Any, Any]:
        def before(optimizer: Any, args: Any, kwargs: Any) -> None:
            if is_compiling():
                return
            if self._update is not None:
                self._forget_failed_update()
            self._graphs.note_update()
            frame = sys._getframe(1)
            caller = frame.f_back or frame  # not PyTorch's loop over its hooks
            token = self._recorder.enter_update(self._adapter, _identity(optimizer), caller)
            if token != NOT_ENTERED:
                self._update = token, id(frame), frame.f_code
                self._hooks.before_pass = self._forget_failed_update

        def after(optimizer: Any, args: Any, kwargs: Any) -> None:
            if is_compiling():
                return
            update = self._update
            if update is not None and update[1] == id(sys._getframe(1)):
                self._update = self._hooks.before_pass = None
                self._recorder.leave_update(update[0], type(optimizer))

        return before, after

    def _forget_failed_update(self) -> None:
        """PyTorch calls no hook when step() raises, so look for its frame."""
        update = self._update
        if update is None or self._recorder.busy or not self._recorder.on_thread():
            return
        frame: FrameType | None = sys._getframe(3)
        while frame is not None:
            if id(frame) == update[1] and frame.f_code is update[2]:
                return
            frame = frame.f_back
        self._update = self._hooks.before_pass = None
        self._recorder.leave_update(update[0])


def _identity(optimizer: Any) -> int:
    """An optimizer that is made anew over the same parameters is the same one to us."""
    try:
        return id(optimizer.param_groups[0]["params"][0])
    except (AttributeError, LookupError, TypeError):
        return id(optimizer)
