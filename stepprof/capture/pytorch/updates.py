"""Hears of each optimizer's update through the profiler's range that PyTorch opens round it.

PyTorch's global optimizer hooks would be simpler. But compiled code guards on the list of those,
so adding or removing one makes Dynamo compile again. It has no guard on the class of ranges.
"""

import sys
from types import CodeType, FrameType, MethodType, ModuleType
from typing import Any

import torch
from torch.autograd.profiler import record_function

from stepprof.capture.core.adapter import Adapter
from stepprof.capture.core.events import end, notify
from stepprof.capture.core.instrument import Core
from stepprof.capture.core.recorder import NOT_ENTERED, Token
from stepprof.capture.patching.method_sets import MethodSet
from stepprof.capture.patching.observer import Arguments, Keywords, Observer
from stepprof.capture.patching.ownership import hide_frames, is_interruption, is_running
from stepprof.capture.pytorch.graphs import GraphHooks
from stepprof.steps.calls import UPDATE

KERAS_OPTIMIZERS = "keras.src.backend.torch.optimizers.torch_optimizer"
_UPDATE_PREFIX = "Optimizer.step#"
# The code that PyTorch puts round every optimizer's `step`. Its variable `self` is the optimizer.
STEP_WRAPPER: CodeType = torch.optim.Optimizer.profile_hook_step(lambda: None).__code__


class UpdateSpans:
    """It stands for the `__exit__` of ranges, which a `with` statement looks up as it begins.

    No wrapper of ours guards its two methods, so they hand on their own faults.
    """

    def __init__(
        self, core: Core, adapter: Adapter, observer: Observer, graphs: GraphHooks
    ) -> None:
        self._recorder, self._scheduler, self._adapter = core.recorder, core.scheduler, adapter
        self._on_end, self._on_updated = core.events.update_end, core.events.updated
        self._graphs, self._captures = graphs, graphs.captures
        self._on_update = core.events.update
        # The update in progress: its token, and the id and code of the frame that runs it.
        self._running: tuple[Token, int, CodeType] | None = None
        self.__wrapped__: Any = record_function.__exit__
        self._exit_update = self._make_exit(self.__wrapped__)
        core.events.interruption.append(self._forget)
        scaler = observer.around(self._enter_scaler, self._leave_scaler)
        core.patches.wrap(torch.amp.GradScaler, "step", scaler)
        stand_ins = MethodSet()
        stand_ins.add_stand_in(record_function, "__exit__", self)
        core.patches.on_undo(stand_ins.discard)
        core.events.compilation.append(stand_ins.step_aside)
        stand_ins.apply()
        keras_update = observer.around(self._enter_keras, core.recorder.leave)

        def watch_keras(module: ModuleType) -> None:
            for owner in getattr(module, "TorchOptimizer", object).__mro__:
                if "apply" in vars(owner):
                    core.patches.wrap(owner, "apply", keras_update)

        core.imports.watch(KERAS_OPTIMIZERS, watch_keras)

    def __get__(self, opened: Any, owner: Any = None) -> Any:
        if opened is None:
            return self.__wrapped__
        name = getattr(opened, "name", None)
        if type(name) is not str or not name.startswith(_UPDATE_PREFIX):
            return MethodType(self.__wrapped__, opened)
        try:
            try:
                frame = sys._getframe(1)
                if self._running is not None:
                    self.end_if_abandoned(frame.f_back)  # A new frame may have the old id.
                if self._captures:
                    self._graphs.note_update()
                optimizer = frame.f_locals.get("self")
                if self._on_update:
                    notify(self._on_update, optimizer)
                token = self._recorder.enter(
                    self._adapter,
                    frame.f_back,
                    UPDATE,
                    optimizer_identity(optimizer),
                    0,
                    type(optimizer),
                )
                if token is not NOT_ENTERED:
                    self._running = token, id(frame), frame.f_code
            except BaseException as error:
                self._recorder.fail(error)
        except BaseException as error:
            hide_frames(error)
            raise
        return MethodType(self._exit_update, opened)

    def end_if_abandoned(self, innermost: FrameType | None) -> None:
        """A signal's handler may have kept us from hearing of its end, so look for its frame."""
        running, recorder = self._running, self._recorder
        if running is None or recorder.is_busy or not recorder.on_thread():
            return
        if not is_running(running[1], running[2], innermost):
            self._running = None
            end(self._on_end)
            recorder.leave(running[0])

    def _make_exit(self, original: Any) -> Any:
        recorder, scheduler, on_end = self._recorder, self._scheduler, self._on_end

        def exit_update(opened: Any, kind: Any, error: Any, traceback: Any) -> None:
            try:
                try:
                    while on_end:
                        on_end.pop()()
                    running, frame = self._running, sys._getframe(1)
                    if running is not None and running[1] == id(frame):
                        self._running = None
                        recorder.leave(running[0])
                        if scheduler.allows_probes:
                            scheduler.probe(self._on_updated, frame.f_locals.get("self"))
                except BaseException as fault:
                    recorder.fail(fault)
                finally:
                    original(opened, kind, error, traceback)
            except BaseException as fault:
                hide_frames(fault)
                raise

        return exit_update

    def _enter_scaler(self, args: Arguments, kwargs: Keywords) -> tuple[Token, Any] | None:
        """The scaler may skip the optimizer, and that is still a step."""
        optimizer, frame = args[1] if len(args) > 1 else kwargs.get("optimizer"), sys._getframe(1)
        if self._on_update:
            notify(self._on_update, optimizer)
        owner, kind = optimizer_identity(optimizer), type(optimizer)
        token = self._recorder.enter(self._adapter, frame, UPDATE, owner, 0, kind)
        return None if token is None else (token, optimizer)

    def _leave_scaler(self, entered: tuple[Token, Any], _result: object) -> None:
        """The optimizer's own range lies inside this span, and so tells no listener."""
        token, optimizer = entered
        self._recorder.leave(token)
        if self._scheduler.allows_probes:
            self._scheduler.probe(self._on_updated, optimizer)

    def _enter_keras(self, args: Arguments, _: Keywords) -> Token | None:
        """Keras has optimizers of its own, which are none of PyTorch's."""
        optimizer, frame = args[0], sys._getframe(1)
        return self._recorder.enter(self._adapter, frame, UPDATE, id(optimizer), 0, type(optimizer))

    def _forget(self) -> None:
        self._running = None


def optimizer_identity(optimizer: Any) -> int:
    """An optimizer that is made anew over the same parameters is the same one to us."""
    try:
        return id(optimizer.param_groups[0]["params"][0])
    except (AttributeError, LookupError, TypeError) as error:
        if is_interruption(error):
            raise
        return id(optimizer)


def optimizer_classes_in_use() -> list[type[torch.optim.Optimizer]]:
    """PyTorch marks a class's `step` when the class's first instance is made."""
    classes = torch.optim.Optimizer.__subclasses__()
    for each in classes:  # The list grows while it is walked, and so reaches every depth.
        classes += each.__subclasses__()
    return [each for each in classes if getattr(each.step, "hooked", False)]
