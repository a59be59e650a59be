"""Timed wrappers on the calls that make the host wait. Only a run on a device gets them."""

import functools
import sys
from collections.abc import Callable
from time import perf_counter
from types import MethodType
from typing import Any

import torch

from stepprof.capture.importlib_bootstrap_style import Arguments, Keywords, MakeWrapper, Observer
from stepprof.capture.journal import LiveCallSite
from stepprof.capture.ownership import ignoring
from stepprof.capture.patches import Patches
from stepprof.capture.pytorch.methods import Compilations, MethodSet
from stepprof.capture.pytorch.ops import OpTracer
from stepprof.capture.recorder import Recorder
from stepprof.capture.stand_ins import MethodStandIn
from stepprof.capture.timed_call import TimedCall

# What a call does: its kind, the device's type, its direction, and the tensor that it moves.
Effect = tuple[str, str, str | None, Any]
Classifier = Callable[[tuple[Any, ...], dict[str, Any]], Effect | None]

MAX_READ_BYTES = 64  # Downloading a few numbers costs only the wait.
_NOT_DEVICES = ("cpu", "meta")
_TENSOR, _has_function_mode = torch.Tensor, torch._C._len_torch_function_stack
_PLAIN = (torch.Tensor, torch.nn.Parameter)
_SCALAR_READS = {
    "item": "aten::item",
    "__bool__": "bool",
    "__float__": "float",
    "__int__": "int",
    "__index__": "index",
    "__repr__": "print",
}
_MOVES = {"aten::copy_": "aten::copy_"} | dict.fromkeys(
    ("aten::to", "aten::cuda", "aten::cpu"), "aten::to"
)
_BINDINGS = {
    "_cuda_synchronize": "cuda.synchronize",
    "_accelerator_synchronizeDevice": "accelerator.synchronize",
    "_xpu_synchronize": "xpu.synchronize",
    "_mps_deviceSynchronize": "mps.synchronize",
    "_cuda_emptyCache": "empty_cache",
    "_xpu_emptyCache": "empty_cache",
    "_accelerator_emptyCache": "empty_cache",
}


class SyncWrappers:
    def __init__(self, recorder: Recorder, tracer: OpTracer, observer: Observer) -> None:
        self._recorder, self._tracer, self._observer = recorder, tracer, observer
        self._methods = MethodSet()
        self.shut = False  # What a timed call calls is part of it.
        recorder.on_recovery.append(self._reopen)

    def install(self, patches: Patches, compilations: Compilations) -> None:
        methods: dict[str, tuple[str, Classifier]] = {
            **{name: (op, _scalar_read) for name, op in _SCALAR_READS.items()},
            "tolist": ("aten::tolist", _download),
            "cpu": ("aten::cpu", _download),
            "numpy": ("aten::numpy", _forced_download),
            "cuda": ("aten::cuda", _upload),
            "to": ("aten::to", _move),
            "copy_": ("aten::copy_", _copy),
        }
        for name, (op, classify) in methods.items():
            kind = _ReadStandIn if classify in (_scalar_read, _download) else MethodStandIn
            self._methods.add(torch.Tensor, name, self._timed(op, classify), kind)
        for owner in (torch.cuda.Stream, torch.cuda.Event):
            timed = self._timed(f"{owner.__name__}.synchronize", _wait)
            self._methods.add(owner, "synchronize", timed)
        patches.on_undo(self._methods.discard)
        compilations.on_start.append(self._methods.step_aside)
        self._methods.apply()
        # These are under the public functions, which the compiler knows by identity.
        for name, op in _BINDINGS.items():
            classify = _empty_cache if op == "empty_cache" else _wait
            patches.wrap(torch._C, name, self._timed(op, classify))

    def untimed(self, action: Callable[[], None]) -> None:
        """For stepprof's own syncs."""
        self.shut = True
        try:
            action()
        finally:
            self.shut = False

    def _reopen(self) -> None:
        self.shut = False

    def _timed(self, op: str, classify: Classifier) -> MakeWrapper:
        drains = op not in ("Stream.synchronize", "Event.synchronize", "empty_cache")
        begin = functools.partial(self._begin, op, classify, drains)
        return self._observer.around(begin, self._end, gate=self)

    def _begin(
        self, op: str, classify: Classifier, drains: bool, args: Arguments, kwargs: Keywords
    ) -> Any:
        recorder, effect, entered = self._recorder, None, perf_counter()
        if recorder.off or recorder.meters.clock is None or torch._C._is_tracing():
            return None
        with torch._C.DisableTorchFunction():  # The program's own mode would see our questions.
            with ignoring(Exception):  # The original explains bad arguments better.
                effect = classify(args, kwargs)
            if effect is None:
                moved = _MOVES.get(op)
                traced = self._tracer.enter_op(moved, args, kwargs) if moved else None
                return None if traced is None else [traced]
            if not recorder.on_thread():
                self._tracer.note_read_on_another_thread()
                return None
            kind, device, direction, tensor = effect
            size = tensor.numel() * tensor.element_size() if tensor is not None else 0
            device = device or recorder.meters.clock.device.kind
            call = LiveCallSite(op, kind, device, recorder.sites.at(sys._getframe(1)), direction)
            call = self._tracer.begin_explicit(call, tensor)
        self.shut = True
        timed = TimedCall(recorder.meters, call, recorder.phase, drains)
        recorder.hooks_s += timed.began - entered
        return timed, call, size

    def _end(self, state: Any, result: object) -> None:
        if type(state) is list:  # It made nobody wait, and is only an op of a traced step.
            self._tracer.leave_op(state[0], result)
            return
        timed, call, size = state
        self.shut = False
        self._tracer.end_explicit(call, timed.end(size), size)


class _ReadStandIn(MethodStandIn):
    """Adam reads a counter on the CPU for each parameter, so such reads skip the wrapper."""

    __slots__ = ()

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        if instance is None:
            return self.__wrapped__
        is_on_host = type(instance) is _TENSOR and not _has_function_mode() and instance.is_cpu
        return MethodType(self.__wrapped__ if is_on_host else self, instance)


def _device_type(tensor: Any) -> str:
    """Empty for a subclass: it may be fake, and would see our questions."""
    if type(tensor) not in _PLAIN:
        return ""
    return "cuda" if tensor.is_cuda else "cpu" if tensor.is_cpu else str(tensor.device.type)


def _transfer(source: Any, target: str, non_blocking: bool) -> Effect | None:
    here = _device_type(source)
    if non_blocking or not here or not target or "meta" in (here, target) or not source.numel():
        return None
    if (here == "cpu") == (target == "cpu"):
        return None
    if here == "cpu":
        return "device_copy", target, "to_device", source
    is_read = source.numel() * source.element_size() <= MAX_READ_BYTES
    return "host_sync" if is_read else "device_copy", here, "to_host", source


def _scalar_read(args: Any, kwargs: Any) -> Effect | None:
    device = _device_type(args[0])
    return ("host_sync", device, "to_host", None) if device and device not in _NOT_DEVICES else None


def _download(args: Any, kwargs: Any) -> Effect | None:
    return _transfer(args[0], "cpu", False)


def _forced_download(args: Any, kwargs: Any) -> Effect | None:
    return _download(args, kwargs) if kwargs.get("force") else None


def _upload(args: Any, kwargs: Any) -> Effect | None:
    return _transfer(args[0], "cuda", kwargs.get("non_blocking", len(args) > 2 and args[2]))


def _move(args: Any, kwargs: Any) -> Effect | None:
    target = kwargs.get("device", args[1] if len(args) > 1 else None)
    if isinstance(target, torch.Tensor):
        kind = _device_type(target)
    elif isinstance(target, torch.device | str | int):
        kind = torch.device(target).type
    else:
        return None
    flags = [value for value in args[2:] if isinstance(value, bool)]
    return _transfer(args[0], kind, kwargs.get("non_blocking", bool(flags) and flags[0]))


def _copy(args: Any, kwargs: Any) -> Effect | None:
    non_blocking = kwargs.get("non_blocking", len(args) > 2 and args[2])
    return _transfer(args[1], _device_type(args[0]), non_blocking)


def _wait(args: Any, kwargs: Any) -> Effect:
    return "host_sync", "", None, None


def _empty_cache(args: Any, kwargs: Any) -> Effect:
    return "allocator", "", None, None
