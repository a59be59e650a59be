"""Traces every op of one step with a dispatch mode, and finds the syncs hidden in them."""

import contextlib
import sys
from time import perf_counter
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from stepprof.capture.journal import LiveCallSite
from stepprof.capture.op_collector import OpCollector
from stepprof.capture.pytorch.compiler import is_compiling
from stepprof.capture.pytorch.devices import TorchDevice
from stepprof.capture.pytorch.op_rows import OpRows
from stepprof.capture.pytorch.sync_warnings import SyncWarnings
from stepprof.capture.recorder import Recorder
from stepprof.capture.shapes import describe_shapes
from stepprof.capture.sites import Site
from stepprof.capture.step_log import DATA

WHOLE_COST = 1.7  # of a traced op, over the part that is ours to time: the rest is the dispatcher's
_MODE_KEYS = (torch._C.DispatchKey.Python, torch._C.DispatchKey.PythonTLSSnapshot)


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
        self._rows: OpRows | None = None
        self.mode: _Mode | None = None
        self._has_traced = False
        self._warnings = SyncWarnings(self._count_sync)
        self._in_op = False
        self._blocks = 0  # backward passes and explicit calls, which take the syncs inside them
        self._syncs = 0
        self._op_ended = self._paused_at = 0.0

    def start(self, collector: OpCollector, device: TorchDevice | None) -> bool:
        self._leave_mode()
        if torch._C._len_torch_dispatch_stack() or torch._C._get_tracing_state():
            return False
        if torch._C._autograd._profiler_enabled():  # it would count each traced op twice
            return False
        if device is not None and not (device.kind == "cuda" and self._warnings.start()):
            self._recorder.journal.skip("hidden syncs", "sync debug mode is not available")
        self._rows = OpRows(collector, device)
        self._blocks = self._syncs = 0
        self._op_ended = perf_counter()
        self.mode, self._has_traced = _Mode(self), True
        self.mode.__enter__()  # type: ignore[no-untyped-call]
        return True

    def stop(self) -> None:
        rows, self._rows = self._rows, None
        self._warnings.stop()
        self._leave_mode()
        if rows is not None:
            rows.flush()

    def mend_keys(self) -> None:
        """Call it after a block that restores the dispatch keys: a trace may start or end in one.

        The keys without a mode make some ops raise. A mode without them silences later modes.
        """
        if not self._has_traced:
            return
        wanted = torch._C._len_torch_dispatch_stack() > 0
        if torch._C._dispatch_tls_is_dispatch_key_included(_MODE_KEYS[0]) != wanted:
            for key in _MODE_KEYS:
                torch._C._dispatch_tls_set_dispatch_key_included(key, wanted)

    def wrap_block_end(self, original: Any) -> Any:
        def end_block(*args: Any) -> None:
            original(*args)
            if not is_compiling():
                self.mend_keys()

        return end_block

    def pause(self) -> bool:
        if self.mode is None or not self._recorder.on_thread() or not self._is_on_top():
            return False
        self.mode.__exit__(None, None, None)  # type: ignore[no-untyped-call]
        self._warnings.keep_first()
        self._blocks += 1
        self._paused_at = perf_counter()
        return True

    def resume(self, name: str) -> None:
        """What ran during the pause counts as one op."""
        if self.mode is not None:
            self.mode.__enter__()  # type: ignore[no-untyped-call]
        rows, syncs = self._rows, self._end_block()
        if rows is not None and not rows.collector.full:
            rows.allocated_from_driver()
            rows.add_block(name, self._site(), self._op_ended - self._paused_at, syncs)

    def begin_explicit(self, call: LiveCallSite, tensor: Any) -> LiveCallSite:
        rows = self._rows
        if rows is None:
            return call
        self._blocks += 1
        self._warnings.keep_first()
        shapes = describe_shapes([tensor] if tensor is not None else [])
        origin = rows.placement.origin_of(tensor) if call.direction == "to_device" else None
        return call._replace(shapes=shapes, module=".".join(rows.collector.modules), origin=origin)

    def end_explicit(self, call: LiveCallSite, seconds: float, size: int) -> None:
        if self._rows is not None and self._blocks:
            syncs = max(self._end_block(), 1)
            self._rows.collector.add(call, seconds, size, syncs, explicit=True)

    def run_op(self, func: Any, args: Any, kwargs: Any) -> Any:
        rows, recorder = self._rows, self._recorder
        if rows is None or rows.collector.full or self._blocks or not recorder.on_thread():
            return func(*args, **kwargs)
        entered = perf_counter()
        self._warnings.keep_first()
        self._in_op, began = True, perf_counter()
        try:
            result = func(*args, **kwargs)
        finally:
            self._in_op = False
        seconds = perf_counter() - began
        syncs, self._syncs = self._syncs, 0
        # An exotic tensor costs its op's row, nothing more.
        with contextlib.suppress(Exception), torch._C.DisableTorchFunction():
            site, times = self._site(), (entered - self._op_ended, seconds)
            values = (*args, *kwargs.values()), result
            rows.add_op(func, values, site, times, loading=recorder.phases.current == DATA)
            for _ in range(syncs):
                rows.add_sync(site, seconds)
        self._op_ended = perf_counter()
        rows.collector.own_s += WHOLE_COST * (self._op_ended - entered - seconds)
        return result

    def _count_sync(self) -> None:
        rows = self._rows
        if rows is None or not self._recorder.on_thread():
            return
        if self._blocks or self._in_op:
            self._syncs += 1
        elif not rows.collector.full:
            rows.add_sync(self._site(), perf_counter() - self._op_ended)

    def _end_block(self) -> int:
        self._blocks = max(self._blocks - 1, 0)
        self._op_ended = perf_counter()
        syncs, self._syncs = self._syncs, 0
        return syncs

    def _site(self) -> Site:
        return self._recorder.sites.at(sys._getframe(2))

    def _is_on_top(self) -> bool:
        depth = torch._C._len_torch_dispatch_stack()
        return depth > 0 and torch._C._get_dispatch_stack_at(depth - 1) is self.mode

    def _leave_mode(self) -> None:
        """Under one of the program's own modes it only forwards ops, until the next try."""
        if self.mode is not None and self._is_on_top():
            mode, self.mode = self.mode, None
            mode.__exit__(None, None, None)  # type: ignore[no-untyped-call]
