"""Hears of each optimizer's update through the profiler's range that PyTorch opens round it.

PyTorch's global optimizer hooks would be simpler. But compiled code guards on the list of those,
so adding or removing one makes Dynamo compile again. It has no guard on the class of ranges.
"""

import sys
from types import CodeType, FrameType
from typing import Any

import torch
from torch.autograd.profiler import record_function

from stepprof.capture.core.adapter import Adapter
from stepprof.capture.core.events import end
from stepprof.capture.core.instrument import Core
from stepprof.capture.core.recorder import NOT_ENTERED, Token
from stepprof.capture.patching.observer import Arguments, Keywords, Observer
from stepprof.capture.patching.ownership import hide_frames, is_interruption, is_running
from stepprof.capture.pytorch.graphs import GraphHooks
from stepprof.steps.calls import UPDATE

_UPDATE_PREFIX = "Optimizer.step#"
# The code that PyTorch puts round every optimizer's `step`. Its variable `self` is the optimizer.
STEP_WRAPPER: CodeType = torch.optim.Optimizer.profile_hook_step(lambda: None).__code__


class UpdateSpans:
    """No wrapper of ours guards the range's two methods, so they hand on their own faults."""

    def __init__(
        self, core: Core, adapter: Adapter, observer: Observer, graphs: GraphHooks
    ) -> None:
        self._core, self._recorder, self._adapter = core, core.recorder, adapter
        self._graphs, self._captures = graphs, graphs.captures
        # The update in progress: its token, and the id and code of the frame that runs it.
        self._running: tuple[Token, int, CodeType] | None = None
        self._range_class = self._make_range_class()
        core.events.interruption.append(self._forget)
        scaler = observer.around(self._enter_scaler, core.recorder.leave)
        core.patches.wrap(torch.amp.GradScaler, "step", scaler)
        core.patches.set(record_function, "name", self)

    def __set__(self, opened: Any, name: Any) -> None:
        """It stands on the class of ranges. Without a `__get__`, reading a name runs nothing."""
        opened.__dict__["name"] = name
        if type(name) is not str or not name.startswith(_UPDATE_PREFIX):
            return
        try:
            try:
                if type(opened) is not record_function:
                    return
                opened.__class__, frame = self._range_class, sys._getframe(2)
                if self._running is not None:
                    self.end_if_abandoned(frame.f_back)  # A new frame may have the old id.
                if self._captures:
                    self._graphs.note_update()
                optimizer = frame.f_locals.get("self")
                owner, caller = optimizer_identity(optimizer), frame.f_back or frame
                token = self._recorder.enter(
                    self._adapter, caller, UPDATE, owner, 0, type(optimizer)
                )
                if token is not NOT_ENTERED:
                    self._running = token, id(frame), frame.f_code
            except BaseException as error:
                self._recorder.fail(error)
        except BaseException as error:
            hide_frames(error)
            raise

    def end_if_abandoned(self, innermost: FrameType | None) -> None:
        """A signal's handler may have kept us from hearing of its end, so look for its frame."""
        running, recorder = self._running, self._recorder
        if running is None or recorder.is_busy or not recorder.on_thread():
            return
        if not is_running(running[1], running[2], innermost):
            self._running = None
            end(self._core.events.update_end)
            recorder.leave(running[0])

    def _make_range_class(self) -> type:
        updates, recorder, scheduler = self, self._recorder, self._core.scheduler
        on_end, on_updated = self._core.events.update_end, self._core.events.updated

        class UpdateRange(record_function):
            def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
                try:
                    try:
                        while on_end:
                            on_end.pop()()
                        running, frame = updates._running, sys._getframe(1)
                        if running is not None and running[1] == id(frame):
                            updates._running = None
                            recorder.leave(running[0])
                            if scheduler.allows_probes:
                                scheduler.probe(on_updated, frame.f_locals.get("self"))
                    except BaseException as fault:
                        recorder.fail(fault)
                    finally:
                        record_function.__exit__(self, kind, error, traceback)
                except BaseException as fault:
                    hide_frames(fault)
                    raise

        return UpdateRange

    def _enter_scaler(self, args: Arguments, kwargs: Keywords) -> Token | None:
        """The scaler may skip the optimizer, and that is still a step."""
        optimizer, frame = args[1] if len(args) > 1 else kwargs.get("optimizer"), sys._getframe(1)
        owner, kind = optimizer_identity(optimizer), type(optimizer)
        return self._recorder.enter(self._adapter, frame, UPDATE, owner, 0, kind)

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
