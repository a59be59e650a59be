"""Describes each traced op: its device, its shapes, and whether it is a suspect."""

from typing import Any, NamedTuple

from stepprof.capture.core.device import Device
from stepprof.capture.core.inspection.op_collector import OpCollector
from stepprof.capture.core.inspection.shapes import describe_shapes, size_in_bytes
from stepprof.capture.core.journal import LiveCallSite
from stepprof.capture.core.stacks.sites import Site
from stepprof.capture.instruments.ops.hidden_syncs import MASKS, NONE, count_syncs
from stepprof.capture.instruments.ops.op_names import listed_name, makes_view, name_of_indexing
from stepprof.capture.instruments.ops.op_watch import SeenOp
from stepprof.capture.instruments.ops.placement import Placement
from stepprof.capture.patching import torch_internals as internals
from stepprof.capture.pytorch.backward_split import graph_nodes
from stepprof.capture.pytorch.tensors import is_plain, tensors_in

DRIVER_CALL_S = 50e-6  # No cudaMalloc is quicker.
_INDEXING = ("aten::index", "aten::index_put_")


class Queued(NamedTuple):
    launches: bool
    syncs: bool


class OpRows:
    def __init__(self, collector: OpCollector, device: Device | None) -> None:
        self.collector, self.placement = collector, Placement()
        self._device = device
        self._syncing_nodes: dict[int, int] = {}  # Syncs in backward, by the node's number.
        self._allocations = 0.0
        self.allocated_from_driver()

    def add_op(self, op: SeenOp, site: Site, loading: bool) -> Queued:
        op, inputs, outputs = _unpack(op)
        if not inputs and not outputs:
            return Queued(launches=False, syncs=False)
        call = LiveCallSite(op.name, "op", self._kind, site, module=self.collector.module)
        if not all(map(is_plain, inputs + outputs)):
            self.collector.add(call, op.seconds)
            return Queued(launches=True, syncs=False)
        devices = {tensor.device.type for tensor in inputs + outputs}
        device = min(devices - {"cpu"}, default="cpu")
        shapes = describe_shapes(inputs or outputs)
        call = call._replace(op=listed_name(op.name, inputs), device=device, shapes=shapes)
        call = call._replace(dtype=str((outputs or inputs)[0].dtype).removeprefix("torch."))
        size, syncs = 0, NONE
        if self._device is not None and device != "meta":
            call = call._replace(origin=self.placement.first_origin(inputs))
            if device == "cpu" and not loading:
                if self.placement.is_misplaced(op.name, site, inputs, outputs):
                    call, size = call._replace(kind="cpu_op"), size_in_bytes(outputs)
            else:
                self.placement.note_outputs(outputs, None)
            if device == "cuda":
                syncs = count_syncs(op, inputs, outputs)
                self._note_backward(outputs or inputs[:1], syncs.in_backward)
            if syncs.direction is not None:
                moved = [each for each in inputs if each.is_cpu] or outputs
                call, size = call._replace(direction=syncs.direction), size_in_bytes(moved)
            if syncs.calls and op.name == "aten::index" and _are_integers(inputs[1:]):
                call = call._replace(op="aten::select")  # PyTorch reads them, and makes a view.
            if syncs.calls:
                call = call._replace(kind="device_copy" if syncs.direction else "host_sync")
            elif device != "cpu" and op.seconds > DRIVER_CALL_S and self.allocated_from_driver():
                call, size = call._replace(kind="allocator"), size_in_bytes(outputs)
        self.collector.add(call, op.seconds, size, syncs.calls)
        return Queued(device != "cpu" and not makes_view(op.name), bool(syncs.calls))

    def count_syncs(self, op: SeenOp) -> int:
        op, inputs, outputs = _unpack(op)
        on_device = any(tensor.is_cuda for tensor in inputs + outputs)
        return count_syncs(op, inputs, outputs).calls if on_device else 0

    def add_block(self, name: str, site: Site, seconds: float, syncs: int) -> None:
        """Something whose ops were not traced."""
        self.allocated_from_driver()
        kind = "host_sync" if syncs else "op"
        call = LiveCallSite(name, kind, self._kind, site, module=self.collector.module)
        self.collector.add(call, seconds, syncs=syncs)

    def syncs_in_backward(self, roots: Any) -> int:
        """Of the traced ops that these tensors' gradients pass through."""
        if not self._syncing_nodes:
            return 0
        return sum(
            self._syncing_nodes.get(internals.number_of_node(node), 0)
            for node in graph_nodes(roots)
        )

    def allocated_from_driver(self) -> bool:
        counters = self._device.allocator_counters() if self._device is not None else None
        before, self._allocations = self._allocations, counters[0] if counters else 0
        return self._allocations > before

    @property
    def _kind(self) -> str:
        return self._device.kind if self._device is not None else "cpu"

    def _note_backward(self, results: list[Any], syncs: int) -> None:
        # A view works its node out afresh when it is asked for it, which can raise.
        if (
            syncs
            and results
            and not internals.is_view(results[0])
            and results[0].grad_fn is not None
        ):
            self._syncing_nodes[internals.number_of_node(results[0].grad_fn)] = syncs


def _unpack(op: SeenOp) -> tuple[SeenOp, list[Any], list[Any]]:
    """The op under its final name, and its input and output tensors."""
    if op.name in _INDEXING and len(op.args) > 1:
        op = op._replace(name=name_of_indexing(op.name, op.args[1]))
    return op, tensors_in((*op.args, *op.kwargs.values())), tensors_in((op.result,))


def _are_integers(indices: list[Any]) -> bool:
    return bool(indices) and all(not each.dim() and each.dtype not in MASKS for each in indices)
