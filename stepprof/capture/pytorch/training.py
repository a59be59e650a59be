"""Hooks on the backward pass, optimizers and the gradient scaler."""

import sys
from collections.abc import Callable
from threading import get_ident
from time import perf_counter
from types import CodeType, FrameType
from typing import Any

import torch

from stepprof.capture.hooks import Hooks
from stepprof.capture.importlib_bootstrap_style import Arguments, Keywords
from stepprof.capture.module_clock import ModuleClock
from stepprof.capture.ownership import is_interruption, is_running
from stepprof.capture.patches import Patches
from stepprof.capture.pytorch.backward_split import is_in_backward, split_backward
from stepprof.capture.pytorch.compiler import is_building_graph
from stepprof.capture.pytorch.graphs import GraphHooks
from stepprof.capture.pytorch.ops import OpTracer
from stepprof.capture.pytorch.probes import subnormal_share
from stepprof.capture.pytorch.update_ranges import watch_updates
from stepprof.capture.recorder import NOT_ENTERED, Token
from stepprof.capture.sites import Site
from stepprof.steps.calls import BACKWARD, UPDATE


class TrainingHooks:
    def __init__(self, hooks: Hooks, tracer: OpTracer, graphs: GraphHooks) -> None:
        self._hooks, self._tracer = hooks, tracer
        self._recorder, self._adapter = hooks.recorder, hooks.adapter
        # The update in progress: its token, and the id and code of the frame that runs it.
        self._update: tuple[Token, int, CodeType] | None = None
        self._graphs = graphs
        self._anomaly_site: Site | None = None
        self._anomaly_noted = False
        hooks.recorder.on_recovery.append(self._forget_update)

    def install(self, patches: Patches) -> None:
        around = self._hooks.observer.around
        # Both backward() and grad() end up here, and the compiler knows those two by identity.
        backward = around(self._enter_backward, self._leave_backward)
        patches.wrap(torch.autograd, "_engine_run_backward", backward)
        patches.wrap(torch.amp.GradScaler, "step", around(self._enter_scaler, self._recorder.leave))
        patches.wrap(torch.autograd.detect_anomaly, "__enter__", around(self._note_switch))
        patches.wrap(torch.autograd.set_detect_anomaly, "__init__", around(self._note_switch))
        watch_updates(patches, self._before_update, self._after_update)

    def _enter_backward(self, args: Arguments, kwargs: Keywords) -> Any:
        if self._update is not None:
            self._forget_failed_update(sys._getframe())
        role = int(kwargs.get("accumulate_grad", False))
        token = self._recorder.enter(self._adapter, sys._getframe(2), BACKWARD, 0, role)
        if torch.is_anomaly_enabled() and token is not NOT_ENTERED and not is_building_graph():
            self._note_anomaly_detection()
        clock, roots = self._recorder.meters.tracing.timed.clock, args[0] if args else ()
        if self._tracer.rows is not None:
            return [token, self._tracer.begin_backward(roots)]
        return token if clock is None else [token, self._time_modules(clock, roots)]

    def _time_modules(self, clock: ModuleClock, roots: Any) -> Callable[[], None] | None:
        is_nested = clock.backward_depth and is_in_backward()
        if clock.is_overrun or is_building_graph() or not (is_nested or self._recorder.on_thread()):
            return None
        edges, unowned = clock.edges[get_ident()], clock.watch.tally or clock.whole.backward
        end_split = split_backward(self._hooks.observer, clock.watch, roots, edges, unowned)
        clock.backward_depth += 1

        def end() -> None:
            clock.backward_depth -= 1
            end_split()

        return end

    def _leave_backward(self, state: Any, _: object) -> None:
        if type(state) is list:
            state, end_watching = state
            if end_watching is not None:
                end_watching()
        if state is not NOT_ENTERED:
            self._recorder.leave(state)

    def _note_switch(self, *_: object) -> None:
        if not (self._recorder.busy or is_building_graph() or torch.is_anomaly_enabled()):
            self._anomaly_site = self._recorder.sites.at(sys._getframe())

    def _note_anomaly_detection(self) -> None:
        journal = self._recorder.journal
        if not self._anomaly_noted and self._recorder.steps.index >= 2:
            self._anomaly_noted = True
            journal.facts(anomaly_detection=True)
            journal.event("debug_mode", perf_counter(), 0.0, self._anomaly_site)

    def _enter_scaler(self, args: Arguments, kwargs: Keywords) -> Token | None:
        """The scaler may skip the optimizer, and that is still a step."""
        optimizer, frame = args[1] if len(args) > 1 else kwargs.get("optimizer"), sys._getframe(1)
        owner, kind = optimizer_identity(optimizer), type(optimizer)
        return self._recorder.enter(self._adapter, frame, UPDATE, owner, 0, kind)

    def _before_update(self, frame: FrameType) -> None:
        """`frame` is PyTorch's wrapper round `step`. No wrapper of ours guards this or the next."""
        try:
            if self._update is not None:
                self._forget_failed_update(frame.f_back)  # A new frame may have the old id.
            if self._graphs.captures:
                self._graphs.note_update()
            optimizer, caller = frame.f_locals.get("self"), frame.f_back or frame
            owner = optimizer_identity(optimizer)
            token = self._recorder.enter(self._adapter, caller, UPDATE, owner, 0, type(optimizer))
            if token is not NOT_ENTERED:
                self._update = token, id(frame), frame.f_code
                self._hooks.before_pass = self._forget_failed_update
        except BaseException as error:
            self._recorder.fail(error)

    def _after_update(self, frame: FrameType) -> None:
        try:
            update = self._update
            if update is not None and update[1] == id(frame):
                self._update = self._hooks.before_pass = None
                self._recorder.leave(update[0])
                if (clock := self._recorder.meters.tracing.timed.clock) is not None:
                    self._probe_subnormals(clock, frame.f_locals.get("self"))
        except BaseException as error:
            self._recorder.fail(error)

    def _probe_subnormals(self, clock: ModuleClock, optimizer: Any) -> None:
        clock.watch.stop()
        if (share := subnormal_share(optimizer)) is not None:
            self._recorder.journal.writer.row("subnormals", perf_counter(), share)
        clock.watch.start(clock.watch.tally)

    def _forget_failed_update(self, innermost: FrameType | None) -> None:
        """A signal's handler may have kept us from hearing of its end, so look for its frame."""
        update = self._update
        if update is None or self._recorder.busy or not self._recorder.on_thread():
            return
        if not is_running(update[1], update[2], innermost):
            self._forget_update()
            self._recorder.leave(update[0])

    def _forget_update(self) -> None:
        self._update = self._hooks.before_pass = None


def optimizer_identity(optimizer: Any) -> int:
    """An optimizer that is made anew over the same parameters is the same one to us."""
    try:
        return id(optimizer.param_groups[0]["params"][0])
    except (AttributeError, LookupError, TypeError) as error:
        if is_interruption(error):
            raise
        return id(optimizer)
