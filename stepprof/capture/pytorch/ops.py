"""Traces every op of one step with a dispatch mode, and finds the syncs hidden in them."""

import sys
from time import perf_counter
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from stepprof.capture.journal import LiveCallSite
from stepprof.capture.pytorch.devices import TorchDevice
from stepprof.capture.pytorch.placement import WRAPS_DATA, Placement, describe_shapes, tensors_in
from stepprof.capture.pytorch.sync_warnings import SyncWarnings
from stepprof.capture.recorder import Recorder
from stepprof.capture.sites import Site
from stepprof.capture.step_log import DATA
from stepprof.capture.tracing import OpCollector

UPLOAD = "torch.tensor"
DRIVER_CALL_S = 50e-6  # no cudaMalloc is quicker
_COPIES = ("aten::_to_copy", "aten::copy_")


class _Mode(TorchDispatchMode):
    supports_higher_order_operators = True  # else flex_attention and torch.cond raise

    def __init__(self, tracer: "OpTracer") -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._tracer = tracer

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # else one traced step turns torch.compile off for good

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # else the first op imports dynamo

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._tracer.run_op(func, args, kwargs or {})


class OpTracer:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._collector: OpCollector | None = None
        self._mode: _Mode | None = None
        self._guards = 0
        self._device: TorchDevice | None = None
        self._warnings = SyncWarnings(self._count_sync)
        self._placement = Placement()
        self._depth = 0  # of calls that will claim the syncs counted inside them
        self._syncs = 0
        self._op_ended = self._paused_at = self._gap_s = self._allocations = 0.0
        self._upload: tuple[float, int] | None = None

    def start(self, collector: OpCollector, device: TorchDevice | None) -> bool:
        self._leave_mode()
        if torch._C._len_torch_dispatch_stack() or torch._C._get_tracing_state():
            return False
        if device is not None and not (device.kind == "cuda" and self._warnings.start()):
            self._recorder.journal.skip("hidden syncs", "sync debug mode is not available")
        self._collector, self._device = collector, device
        self._depth = self._syncs = 0
        self._allocated_from_driver()
        self._op_ended = perf_counter()
        self._mode, self._guards = _Mode(self), _key_guards()
        self._mode.__enter__()  # type: ignore[no-untyped-call]
        return True

    def stop(self) -> None:
        self._collector = None
        self._warnings.stop()
        self._placement = Placement()
        self._leave_mode()

    def abandon(self) -> None:
        self._guards = sys.maxsize
        self.stop()

    def pause(self) -> bool:
        if self._mode is None or not self._recorder.on_thread() or not self._is_on_top():
            return False
        self._mode.__exit__(None, None, None)  # type: ignore[no-untyped-call]
        self._warnings.keep_first()
        self._depth += 1
        self._paused_at = perf_counter()
        return True

    def resume(self, op: str) -> None:
        """What ran during the pause counts as one op."""
        self._depth -= 1
        if self._mode is not None:
            self._mode.__enter__()  # type: ignore[no-untyped-call]
        if self._collector is not None:
            self._allocated_from_driver()
            self._op_ended = perf_counter()
            self._add_unseen(self._collector, op, self._op_ended - self._paused_at)

    def begin_explicit(self, call: LiveCallSite, tensor: Any) -> LiveCallSite:
        collector = self._collector
        if collector is None:
            return call
        self._depth += 1
        shapes = describe_shapes([tensor] if tensor is not None else [])
        origin = self._placement.origin_of(tensor) if call.direction == "to_device" else None
        return call._replace(shapes=shapes, module=".".join(collector.modules), origin=origin)

    def end_explicit(self, call: LiveCallSite, seconds: float, size: int) -> None:
        if self._collector is not None and self._depth:
            self._depth -= 1
            syncs, self._syncs = self._syncs, 0
            self._collector.add(call, seconds, size, max(syncs, 1), explicit=True)
            self._op_ended = perf_counter()

    def run_op(self, func: Any, args: Any, kwargs: Any) -> Any:
        collector, recorder = self._collector, self._recorder
        if collector is None or collector.full or self._depth or not recorder.on_thread():
            return func(*args, **kwargs)
        entered = perf_counter()
        self._warnings.keep_first()
        self._depth += 1
        began = perf_counter()
        try:
            result = func(*args, **kwargs)
        finally:
            self._depth -= 1
        seconds = perf_counter() - began
        try:
            self._gap_s = entered - self._op_ended
            with torch._C.DisableTorchFunction():
                self._add_op(collector, func, (*args, *kwargs.values()), result, seconds)
        except Exception:  # an exotic tensor costs its op's row, nothing more
            self._syncs = 0
        self._op_ended = perf_counter()
        collector.own_s += self._op_ended - entered - seconds
        return result

    def _add_op(
        self, collector: OpCollector, func: Any, args: Any, result: Any, seconds: float
    ) -> None:
        name = getattr(getattr(func, "_schema", None), "name", None) or str(func)
        syncs, self._syncs = self._syncs, 0
        inputs, outputs = tensors_in(args), tensors_in((result,))
        if not inputs and not outputs:
            return
        site = self._site()
        devices = {tensor.device.type for tensor in inputs + outputs}
        device = min(devices - {"cpu"}, default="cpu")
        call = LiveCallSite(
            name,
            "op",
            device,
            site,
            None,
            describe_shapes(inputs or outputs),
            ".".join(collector.modules),
        )
        size = 0
        if self._device is None:
            pass
        elif device == "cpu":
            origin = self._placement.first_origin(inputs)
            in_loader = self._recorder.phase == DATA
            if not in_loader and self._placement.is_misplaced(func, site, inputs, outputs):
                call = call._replace(kind="cpu_op", origin=origin)
                size = sum(_bytes(tensor) for tensor in outputs)
        elif name in _COPIES and len(devices) > 1:
            source = inputs[-1]
            call = call._replace(
                kind="device_copy" if syncs else "op",
                direction="to_device" if source.is_cpu else "to_host",
                origin=self._placement.origin_of(source),
            )
            size = _bytes(source)
        elif syncs:
            call = call._replace(kind="host_sync", origin=self._placement.first_origin(inputs))
        elif seconds > DRIVER_CALL_S and self._allocated_from_driver():
            call = call._replace(kind="allocator")
            size = sum(_bytes(tensor) for tensor in outputs)
        if name == WRAPS_DATA and device != "cpu":  # its upload came just before
            self._upload = self._gap_s, _bytes(outputs[0])
        collector.add(call, seconds, size, syncs)

    def _allocated_from_driver(self) -> bool:
        counters = self._device.allocator_counters() if self._device is not None else None
        before, self._allocations = self._allocations, counters[0] if counters else 0
        return self._allocations > before

    def _count_sync(self) -> None:
        collector = self._collector
        if collector is None or not self._recorder.on_thread():
            return
        self._syncs += 1
        if not self._depth:  # no op shows torch.tensor(data, device=...), for one
            upload, self._upload = self._upload, None
            if upload is not None:
                self._add_unseen(collector, UPLOAD, *upload)
            else:
                self._add_unseen(collector, "hidden sync", perf_counter() - self._op_ended)
            self._op_ended = perf_counter()

    def _add_unseen(self, collector: OpCollector, op: str, seconds: float, size: int = 0) -> None:
        syncs, self._syncs = self._syncs, 0
        upload = op == UPLOAD
        kind = "device_copy" if upload else "host_sync" if syncs else "op"
        device = self._device.kind if self._device is not None else "cpu"
        call = LiveCallSite(op, kind, device, self._site(), "to_device" if upload else None)
        if not collector.full:
            collector.add(call._replace(module=".".join(collector.modules)), seconds, size, syncs)

    def _site(self) -> Site:
        return self._recorder.sites.at(sys._getframe(2))

    def _is_on_top(self) -> bool:
        depth = torch._C._len_torch_dispatch_stack()
        return depth > 0 and torch._C._get_dispatch_stack_at(depth - 1) is self._mode

    def _leave_mode(self) -> None:
        """If it cannot be left safely here, it only forwards ops until the next try."""
        if self._mode is not None and self._is_on_top() and _key_guards() <= self._guards:
            mode, self._mode = self._mode, None
            mode.__exit__(None, None, None)  # type: ignore[no-untyped-call]


def _key_guards() -> int:
    """How many enclosing blocks will restore the dispatch keys when they end.

    Leaving the mode inside one that it was not entered in would bring back its key without it.
    """
    count = int(torch.is_inference_mode_enabled())
    frame: Any = sys._getframe()
    while frame is not None:
        count += frame.f_code.co_name == "compile_wrapper"
        frame = frame.f_back
    return count


def _bytes(tensor: Any) -> int:
    return int(tensor.numel() * tensor.element_size())
