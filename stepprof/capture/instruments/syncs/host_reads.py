"""Keeps reads of CPU tensors, which make nobody wait, away from the timed wrappers."""

import sys
from _thread import get_ident
from types import FrameType, MethodType
from typing import Any

import torch

from stepprof.capture.core.instrument import Core
from stepprof.capture.patching import torch_internals as internals
from stepprof.capture.patching.observer import MakeWrapper
from stepprof.capture.patching.ownership import hide_frames
from stepprof.capture.patching.stand_ins import MethodStandIn, StandIn, SwitchableMethod
from stepprof.capture.pytorch.updates import STEP_WRAPPER

_TENSOR, _has_function_mode = torch.Tensor, internals.count_function_modes


class ReadStandIn(MethodStandIn):
    __slots__ = ()

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        if instance is None:
            return self.__wrapped__
        is_on_host = type(instance) is _TENSOR and not _has_function_mode() and instance.is_cpu
        return MethodType(self.__wrapped__ if is_on_host else self, instance)


class ItemLookup:
    """Adam and its kin read a counter on the CPU twice for each parameter.

    The first such read shows that the closure and the hooks before the update have run, and that
    the counters are on the CPU. If only PyTorch's own code is left to run in the update, none of
    its reads can wait for a device, and `Tensor.item` is the original until it ends.
    """

    def __init__(self, core: Core, make_wrapper: MakeWrapper) -> None:
        self._recorder, self._events = core.recorder, core.events
        self._original = _TENSOR.item
        self._timed = StandIn(self._original, make_wrapper(self._original))
        self._judged_update = -1
        self.method = SwitchableMethod(self._look_up)
        self.method.__wrapped__ = self._original
        core.events.interruption.append(self._listen_again)

    def _look_up(self, instance: Any, owner: Any = None) -> Any:
        if instance is None:
            return self._original
        if type(instance) is not _TENSOR or _has_function_mode() or not instance.is_cpu:
            return MethodType(self._timed, instance)
        recorder = self._recorder
        if recorder.is_updating and self._judged_update != recorder.updates:
            try:
                try:
                    self._step_back_if_safe(sys._getframe(1))
                except BaseException as error:
                    recorder.fail(error)
            except BaseException as error:
                hide_frames(error)
                raise
        return MethodType(self._original, instance)

    def _step_back_if_safe(self, reader: FrameType) -> None:
        if reader.f_code is not internals.counter_read_code:
            return
        if get_ident() != self._recorder.thread:
            return
        self._judged_update = self._recorder.updates
        frame: FrameType | None = reader
        while frame is not None and frame.f_code is not STEP_WRAPPER:
            if not frame.f_globals.get("__name__", "").startswith("torch."):
                return
            frame = frame.f_back
        optimizer = frame and frame.f_locals.get("self")
        if optimizer is None or internals.has_hooks_after_update(optimizer):
            return
        for group in optimizer.param_groups:
            if isinstance(group.get("lr"), _TENSOR):  # It may be on the device, and is read too.
                return
        self._events.update_end.append(self._listen_again)
        self.method.look_up_with(self._original.__get__)

    def _listen_again(self) -> None:
        self.method.look_up_with(self._look_up)
