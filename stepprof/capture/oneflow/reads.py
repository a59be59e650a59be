"""Timed wrappers on the calls that read a value, copy a tensor or wait for the queue."""

import sys
from collections.abc import Callable
from time import perf_counter
from typing import Any, NamedTuple

import oneflow as flow

from stepprof.capture.core.call_ledger import BYTES, COUNT, SECONDS, WAITED, Row
from stepprof.capture.core.inspection.shapes import size_in_bytes
from stepprof.capture.core.instrument import Core
from stepprof.capture.core.journal import LiveCallSite
from stepprof.capture.oneflow.ops import OpTracer, op_name
from stepprof.capture.oneflow.tensors import device_type, tensors_in
from stepprof.capture.oneflow.work_queue import WorkQueue
from stepprof.capture.patching.observer import Arguments, Keywords
from stepprof.capture.patching.ownership import is_interruption
from stepprof.capture.patching.patches import Patches

ROUND_TRIP_S = 50e-6  # what a read costs when the queue is empty


class Effect(NamedTuple):
    kind: str
    direction: str | None = None
    blocks: bool = False  # the call itself waits, and not some read inside it
    moves: bool = False  # its tensor's bytes are copied


class _Timing(NamedTuple):
    row: Row
    call: LiveCallSite | None  # None for a wait inside another timed call
    size: int
    blocks: bool
    held_s: float
    began: float


Classifier = Callable[[tuple[Any, ...], dict[str, Any]], Effect | None]

_READ = Effect("host_sync", "to_host")
_DOWNLOAD = Effect("device_copy", "to_host", moves=True)
_COPY = Effect("device_copy", moves=True)  # it is only queued
_WAIT = Effect("host_sync", blocks=True)
_METHODS = {
    "item": ("oneflow.item", _READ._replace(blocks=True)),
    "to_numpy": ("oneflow.numpy", _DOWNLOAD._replace(blocks=True)),
    "numpy": ("oneflow.numpy", _DOWNLOAD),
    "__array__": ("oneflow.numpy", _DOWNLOAD),
    "tolist": ("oneflow.tolist", _DOWNLOAD),
    "__bool__": ("bool", _READ),
    "__float__": ("float", _READ),
    "__int__": ("int", _READ),
    "__index__": ("index", _READ),
    "__repr__": ("print", _READ),
    "__str__": ("print", _READ),
    "__format__": ("print", _READ),
    "__contains__": ("in", _READ),
}
_MASK_TYPES = (flow.bool, flow.uint8, flow.int8)
# The size of their result, or the result itself, depends on the data.
_BLOCKING_OPS = ("allclose", "argwhere", "bincount", "equal", "masked_select", "nonzero", "unique")


class ReadWrappers:
    def __init__(self, core: Core, queue: WorkQueue, tracer: OpTracer) -> None:
        self._core, self._queue, self._tracer = core, queue, tracer
        self._open: Row | None = None  # of the outermost call
        core.events.interruption.append(self._forget_calls)

    def install(self, patches: Patches) -> None:
        def wrap(owner: Any, name: str, classify: Classifier | Effect, op: str = "") -> None:
            self._tracer.wrapped_elsewhere.add((id(owner), name))
            patches.wrap(owner, name, lambda f: self._wrap(f, op or op_name(name), classify))

        tensor = flow.Tensor
        for name, (op, effect) in _METHODS.items():
            wrap(tensor, name, effect, op)
        wrap(tensor, "__getitem__", _index, "oneflow.getitem")
        wrap(tensor, "cpu", lambda args, _: _transfer(args[0], "cpu"))
        wrap(tensor, "cuda", lambda args, _: _transfer(args[0], "cuda"))
        wrap(tensor, "to", _move)
        wrap(tensor, "copy_", _copy)
        for owner in (flow, tensor):
            for name in ("to_global", "global_to_global", "local_to_global"):
                wrap(owner, name, _redistribute)
            for name in _BLOCKING_OPS:
                wrap(owner, name, _WAIT)
            wrap(owner, "repeat_interleave", _repeat_interleave)
        wrap(flow.nn.functional, "one_hot", _one_hot)
        wrap(flow._oneflow_internal.eager, "Sync", _WAIT)
        wrap(flow.cuda, "synchronize", _WAIT, "oneflow.cuda.synchronize")
        wrap(flow.comm, "barrier", _WAIT, "oneflow.comm.barrier")

    def _wrap(self, original: Any, op: str, classify: Classifier | Effect) -> Any:
        tracer = self._tracer

        def enter(args: Arguments, kwargs: Keywords) -> Any:
            try:
                effect = classify if isinstance(classify, Effect) else classify(args, kwargs)
            except Exception as error:  # The original explains bad arguments better.
                if is_interruption(error):
                    raise
                effect = None
            timing = self._begin(op, effect, args) if effect is not None else None
            return timing or tracer.enter(op, args, kwargs)

        def leave(state: Any, result: object) -> None:
            if type(state) is _Timing:
                self._end(state)
            else:
                tracer.leave(state, result)

        return tracer.observer.around(enter, leave)(original)

    def _forget_calls(self) -> None:
        self._open, self._tracer.depth, self._queue.in_known_wait = None, 0, False

    def _begin(self, op: str, effect: Effect, args: tuple[Any, ...]) -> _Timing | None:
        recorder, tracer, queue = self._core.recorder, self._tracer, self._queue
        if recorder.is_off or tracer.in_graph or queue.in_known_wait or not recorder.on_thread():
            return None
        if self._core.steps.start is None:
            return None
        call, size = None, 0
        if self._open is None:
            tensors = tensors_in(args[:1])
            device = device_type(tensors[0]) if tensors else "cpu"
            tracer.note_device(device)
            device = "cuda" if effect.direction == "to_device" else device
            site = self._core.sites.at(sys._getframe(2))
            if site.lines and site.lines[0][0].co_filename == flow.__file__:
                return None  # OneFlow's own clean-up at exit
            call = LiveCallSite(op, effect.kind, device, site, effect.direction)
            call = tracer.describe(call, tensors) if tracer.collector is not None else call
            size = size_in_bytes(tensors) * effect.moves
            ledger = self._core.ledger
            self._open = ledger.row(ledger.number_of(call), perf_counter())
        elif not effect.blocks:
            return None
        tracer.depth += 1
        queue.in_known_wait = effect.blocks
        return _Timing(self._open, call, size, effect.blocks, queue.held_s, perf_counter())

    def _end(self, timing: _Timing) -> None:
        tracer, queue, row = self._tracer, self._queue, timing.row
        # A full queue can stop any call, and that is no cost of this one.
        seconds = max(perf_counter() - timing.began - (queue.held_s - timing.held_s), 0.0)
        tracer.depth -= 1
        queue.in_known_wait = False
        if timing.blocks:
            row[WAITED] += max(seconds - ROUND_TRIP_S, 0.0)
            queue.note_wait(row, timing.began, seconds)
        if timing.call is not None:
            self._open = None
            row[COUNT] += 1
            row[SECONDS] += seconds
            row[BYTES] += timing.size
            if tracer.collector is not None and not tracer.collector.full:
                tracer.collector.add(timing.call, seconds, timing.size, 1, explicit=True)


def _index(args: Any, kwargs: Any) -> Effect | None:
    """`x[mask]`."""
    for index in args[1] if type(args[1]) is tuple else args[1:]:
        if isinstance(index, flow.Tensor) and index.dtype in _MASK_TYPES:
            return _WAIT
    return None


def _repeat_interleave(args: Any, kwargs: Any) -> Effect | None:
    counts = kwargs.get("repeats", args[1] if len(args) > 1 else None)
    return _WAIT if isinstance(counts, flow.Tensor) else None


def _one_hot(args: Any, kwargs: Any) -> Effect | None:
    return _WAIT if kwargs.get("num_classes", args[1] if len(args) > 1 else -1) == -1 else None


def _transfer(source: Any, target: str, copy: bool = False) -> Effect | None:
    if device_type(source) == target:
        return _COPY if copy else None
    return _COPY._replace(direction="to_host" if target == "cpu" else "to_device")


def _move(args: Any, kwargs: Any) -> Effect | None:
    source, target = args[0], kwargs.get("device", args[1] if len(args) > 1 else None)
    if isinstance(target, flow.Tensor):
        kind = device_type(target)
    elif isinstance(target, flow.device):
        kind = target.type
    elif isinstance(target, str | int):
        kind = target.partition(":")[0] if isinstance(target, str) else "cuda"
    else:
        kind = device_type(source)
    return _transfer(source, kind, kwargs.get("copy", args[-1] is True))


def _copy(args: Any, kwargs: Any) -> Effect | None:
    target, source = args
    return _transfer(source, device_type(target)) if isinstance(source, flow.Tensor) else None


def _redistribute(args: Any, kwargs: Any) -> Effect | None:
    source = args[0]
    placement = kwargs.get("placement", args[1] if len(args) > 1 else None)
    sbp = kwargs.get("sbp", args[2] if len(args) > 2 else None)
    sbp = tuple(sbp) if isinstance(sbp, list | tuple) else sbp and (sbp,)
    stays = source.is_global and not kwargs.get("copy")
    if stays and (placement or source.placement) == source.placement and sbp in (None, source.sbp):
        return None
    return _transfer(source, placement.type if placement else device_type(source), copy=True)
