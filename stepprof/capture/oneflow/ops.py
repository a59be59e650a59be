"""Traces the ops of one step by wrapping OneFlow's Python entry points for that step alone.

An op only queues its work, so its honest time is that of the call and of a wait for the queue.
"""

import sys
from collections.abc import Iterator
from time import perf_counter
from types import BuiltinFunctionType, FunctionType, MethodDescriptorType, WrapperDescriptorType
from typing import Any

import oneflow as flow

from stepprof.capture.journal import LiveCallSite
from stepprof.capture.oneflow.tensors import describe_shapes, device_type, size_in_bytes, tensors_in
from stepprof.capture.oneflow.work_queue import WorkQueue
from stepprof.capture.patches import Patches, hide_frame
from stepprof.capture.recorder import Recorder
from stepprof.capture.sites import Site
from stepprof.capture.step_log import DATA
from stepprof.capture.tracing import OpCollector

UNTRACED = "untraced ops"  # such as a function that was imported by name
UNTRACED_S = 0.01  # a shorter wait may be only for a core
MAX_MODULE_SITES = 1000
_FUNCTIONS = (BuiltinFunctionType, FunctionType, MethodDescriptorType, WrapperDescriptorType)
_NOT_OPS = frozenset(
    "backward detach dim element_size get_device global_id is_contiguous is_floating_point "
    "is_grad_enabled is_pinned is_tensor load ndimension nelement numel register_hook "
    "requires_grad_ retain_grad save size storage_offset stride __delitem__ __getstate__ __hash__ "
    "__init__ __len__ __setstate__".split()
)
_VIEWS = frozenset(
    f"oneflow.{name}"
    for name in "expand flatten getitem narrow permute pin_memory reshape squeeze t to transpose "
    "unsqueeze view".split()
)


class OpTracer:
    def __init__(self, recorder: Recorder, queue: WorkQueue) -> None:
        self._recorder, self._queue = recorder, queue
        self.collector: OpCollector | None = None
        self.compiling = False  # a graph's build must see OneFlow as it is
        self.depth = 0  # the calls inside an op or a read are part of it
        self.wrapped_elsewhere: set[tuple[int, str]] = set()
        self._patches = Patches()
        self._wait = self._device_in_use = False
        self._round_trip_s = float("inf")
        self._origins: dict[int, Site] = {}  # by tensor id: a reference would keep it alive
        self._sites: dict[tuple[int, str], Site] = {}

    def start(self, collector: OpCollector, wait: bool) -> None:
        began = perf_counter()
        for owner, name, function in _entry_points():
            if (id(owner), name) not in self.wrapped_elsewhere:
                self._patches.set(owner, name, self.wrap(function, op_name(name)))
        collector.own_s += perf_counter() - began
        if wait:
            collector.waited_s += self._queue.drain()
        self.collector, self._wait, self.depth = collector, wait, 0

    def stop(self) -> None:
        self.collector = None
        self._patches.undo()
        self._origins.clear()
        self._sites.clear()

    def wrap(self, original: Any, op: str) -> Any:
        def traced(*args: Any, **kwargs: Any) -> Any:
            collector = self.collector
            began = self._begin(collector) if collector is not None else None
            result = None
            try:
                result = original(*args, **kwargs)
            except BaseException as error:
                hide_frame(error)
                raise
            finally:
                if collector is not None and began is not None:
                    self._end(collector, op, began, (*args, *kwargs.values()), result)
            return result

        traced.__name__ = getattr(original, "__name__", op)
        return traced

    def note_device(self, device: str) -> None:
        """OneFlow has no way to ask whether the program uses a device, so its tensors tell."""
        if device != "cpu" and not self._device_in_use:
            self._device_in_use = True
            journal = self._recorder.journal
            journal.facts(device=flow.cuda.get_device_name())
            journal.skip("device time and allocator", "OneFlow has no events or memory statistics")

    def describe(self, call: LiveCallSite, tensors: list[Any]) -> LiveCallSite:
        """Add what only a traced step knows."""
        module = ".".join(self.collector.modules) if self.collector is not None else ""
        origin = next(filter(None, (self._origins.get(id(each)) for each in tensors)), None)
        return call._replace(shapes=describe_shapes(tensors), module=module, origin=origin)

    def _begin(self, collector: OpCollector) -> float | None:
        if self.depth or self.compiling or collector.full or not self._recorder.on_thread():
            return None
        self.depth += 1
        if self._wait:
            seconds = self._queue.drain()
            collector.waited_s += seconds
            self._round_trip_s = min(self._round_trip_s, seconds)
            if seconds > UNTRACED_S:
                site = self._recorder.sites.at(sys._getframe(2))
                collector.add(LiveCallSite(UNTRACED, "op", "", site), seconds)
        return perf_counter()

    def _end(self, collector: OpCollector, op: str, began: float, args: Any, result: Any) -> None:
        try:
            seconds = perf_counter() - began
            if self._wait:
                waited = self._queue.drain()
                collector.waited_s += waited
                seconds += max(waited - self._round_trip_s, 0.0)
            ended = perf_counter()
            self._add(collector, op, seconds, tensors_in(args), tensors_in((result,)))
            collector.own_s += perf_counter() - ended
        except Exception:  # an exotic tensor costs its op's row, nothing more
            pass
        finally:
            self.depth -= 1

    def _add(
        self, collector: OpCollector, op: str, seconds: float, inputs: list[Any], outputs: list[Any]
    ) -> None:
        tensors = inputs + outputs
        if not tensors:
            return
        device = max(map(device_type, tensors), key="cpu".__ne__)
        self.note_device(device)
        site = self._recorder.sites.at(sys._getframe(3))
        call = self.describe(LiveCallSite(op, "op", device, site), inputs or outputs)
        on_host = self._device_in_use and device == "cpu" and self._recorder.phase != DATA
        # Scalars belong on the CPU, and a view does no work there.
        misplaced = on_host and op not in _VIEWS and any(each.numel() > 1 for each in tensors)
        origin = (call.origin if inputs else None) if on_host else None
        for tensor in outputs:
            if origin is not None or misplaced:
                self._origins[id(tensor)] = origin or site
            else:
                self._origins.pop(id(tensor), None)
        call = call._replace(kind="cpu_op" if misplaced else "op", origin=origin)
        collector.add(self._split_by_module(call), seconds, sum(map(size_in_bytes, outputs)))

    def _split_by_module(self, call: LiveCallSite) -> LiveCallSite:
        """Ops are summed by site, and the layers of a Sequential all share theirs."""
        key = call.site.key, call.module
        if key not in self._sites:
            if len(self._sites) >= MAX_MODULE_SITES:
                return call._replace(module=call.module.partition(".")[0])
            self._sites[key] = Site(call.site.lines)
            self._sites[key].key = hash(key)
        return call._replace(site=self._sites[key])


def op_name(attribute: str) -> str:
    """`oneflow.add` for `add`, `__add__`, `__radd__` and `__iadd__`."""
    if attribute.startswith("__"):
        name = attribute.strip("_")
        reflected = name[0] in "ri" and hasattr(flow.Tensor, f"__{name[1:]}__")
        attribute = name[reflected:].replace("truediv", "div")
    return f"oneflow.{attribute.removeprefix('dispatch_')}"


def _entry_points() -> Iterator[tuple[Any, str, Any]]:
    for owner in (flow, flow._C, flow.nn.functional, flow.linalg, flow.comm, flow.Tensor):
        for name, value in list(vars(owner).items()):
            is_private = name.startswith("_") and not name.endswith("__")
            if isinstance(value, _FUNCTIONS) and not is_private and name not in _NOT_OPS:
                yield owner, name, value
