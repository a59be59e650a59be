"""Describes each traced op, and gives each reported sync to the op that made it."""

from dataclasses import dataclass
from typing import Any

from stepprof.capture.journal import LiveCallSite
from stepprof.capture.op_collector import OpCollector
from stepprof.capture.pytorch.devices import TorchDevice
from stepprof.capture.pytorch.placement import WRAPS_DATA, Placement, tensors_in
from stepprof.capture.shapes import describe_shapes, size_in_bytes
from stepprof.capture.sites import Site

DRIVER_CALL_S = 50e-6  # no cudaMalloc is quicker
MAX_HELD = 256
_COPIES = ("aten::_to_copy", "aten::copy_")
_SIZED_BY_DATA = ("nonzero", "index", "masked_select", "unique", "scalar_dense", "repeat_inter")


@dataclass
class _Op:
    call: LiveCallSite
    seconds: float
    size: int = 0
    syncs: int = 0
    upload_s: float = 0.0  # torch.tensor(data, device=...) copies before its only visible op

    def add_sync(self) -> None:
        self.syncs += 1
        if self.call.op == WRAPS_DATA:
            self.call = self.call._replace(op="torch.tensor", direction="to_device")
            self.seconds += self.upload_s
        self.call = self.call._replace(kind="device_copy" if self.call.direction else "host_sync")

    def suspicion(self) -> tuple[bool, bool, float]:
        copies = self.call.direction is not None or self.call.op == WRAPS_DATA
        sized = any(word in self.call.op for word in _SIZED_BY_DATA)
        return copies and not self.syncs, sized, self.seconds


class OpRows:
    """PyTorch reports a sync when the Python call returns, so its ops are held until then."""

    def __init__(self, collector: OpCollector, device: TorchDevice | None) -> None:
        self.collector, self.placement = collector, Placement()
        self._device = device
        self._held: list[_Op] = []
        self._allocations = 0.0
        self.allocated_from_driver()

    def add_op(
        self,
        func: Any,
        values: tuple[Any, Any],
        site: Site,
        times: tuple[float, float],
        loading: bool,
    ) -> None:
        """`values` are its arguments and its result; `times` the gap before it and its own."""
        inputs, outputs = tensors_in(values[0]), tensors_in(values[1:])
        if not inputs and not outputs:
            return
        name = getattr(getattr(func, "_schema", None), "name", None) or str(func)
        devices = {tensor.device.type for tensor in inputs + outputs}
        device = min(devices - {"cpu"}, default="cpu")
        shapes, module = describe_shapes(inputs or outputs), ".".join(self.collector.modules)
        op = _Op(LiveCallSite(name, "op", device, site, None, shapes, module), times[1])
        if self._device is not None:
            op.call = op.call._replace(origin=self.placement.first_origin(inputs))
            if device == "cpu":
                if not loading and self.placement.is_misplaced(func, site, inputs, outputs):
                    op.call, op.size = op.call._replace(kind="cpu_op"), size_in_bytes(outputs)
            elif name in _COPIES and len(devices) > 1:
                direction = "to_device" if inputs[-1].is_cpu else "to_host"
                op.call, op.size = op.call._replace(direction=direction), size_in_bytes(inputs[-1:])
            elif name == WRAPS_DATA:
                op.upload_s, op.size = times[0], size_in_bytes(outputs)
            elif op.seconds > DRIVER_CALL_S and self.allocated_from_driver():
                op.call, op.size = op.call._replace(kind="allocator"), size_in_bytes(outputs)
        self._hold(op)

    def add_block(self, name: str, site: Site, seconds: float, syncs: int) -> None:
        """Something whose ops were not traced."""
        device = self._device.kind if self._device is not None else "cpu"
        kind, module = "host_sync" if syncs else "op", ".".join(self.collector.modules)
        self._hold(_Op(LiveCallSite(name, kind, device, site, module=module), seconds, syncs=syncs))

    def add_sync(self, site: Site, seconds: float) -> None:
        mine = [op for op in self._held if op.call.site.key == site.key and op.call.device != "cpu"]
        if mine:
            max(mine, key=_Op.suspicion).add_sync()
        else:
            self.add_block("hidden sync", site, seconds, syncs=1)

    def allocated_from_driver(self) -> bool:
        counters = self._device.allocator_counters() if self._device is not None else None
        before, self._allocations = self._allocations, counters[0] if counters else 0
        return self._allocations > before

    def flush(self) -> None:
        for op in self._held:
            self.collector.add(op.call, op.seconds, op.size, op.syncs)
        self._held = []

    def _hold(self, op: _Op) -> None:
        held = self._held
        if held and (
            held[-1].call.site is not op.call.site
            or len(held) >= MAX_HELD
            or any(each.syncs for each in held)
        ):
            self.flush()
        self._held.append(op)
