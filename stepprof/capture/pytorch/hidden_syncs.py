"""How often an op makes the host wait for a CUDA device, told from its name and its arguments.

CUDA's sync debug mode would measure this, but it is one switch for the whole process and raises
warnings on the program's other threads. `benchmarks/hidden_syncs.py` checks these rules against it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from stepprof.capture.pytorch.op_names import WRAPS_DATA
from stepprof.capture.pytorch.op_watch import SeenOp
from stepprof.capture.pytorch.placement import tensors_in


class Syncs(NamedTuple):
    calls: int = 0
    direction: str | None = None  # It is set where the syncs are blocking copies.
    in_backward: int = 0  # The op's gradient will make so many.


def _by_name(table: dict[int, str]) -> dict[str, int]:
    return {f"aten::{name}": count for count, names in table.items() for name in names.split()}


# These read a size, an answer or an error code back from the device.
_ALWAYS = _by_name(
    {
        1: "allclose argwhere equal is_nonzero item masked_select nonzero tolist",
    }
)
_IN_BACKWARD = _by_name({1: "cumprod prod"})
_COPIES = ("aten::to", "aten::copy_", "aten::type_as")
_MASKS = (torch.bool, torch.uint8)
NONE = Syncs()


def count_syncs(op: SeenOp, inputs: list[Any], outputs: list[Any]) -> Syncs:
    """For an op with a tensor on the device."""
    rule = _RULES.get(op.name)
    if rule is not None:
        return rule(op, inputs, outputs)
    return Syncs(_ALWAYS.get(op.name, 0), None, _IN_BACKWARD.get(op.name, 0))


def _argument(op: SeenOp, position: int, name: str, default: Any = None) -> Any:
    return op.kwargs.get(name, op.args[position] if len(op.args) > position else default)


def _on_device(value: Any) -> bool:
    return issubclass(type(value), torch.Tensor) and not value.is_cpu


def _copy(op: SeenOp, inputs: list[Any], outputs: list[Any]) -> Syncs:
    source = inputs[-1] if op.name == "aten::copy_" else inputs[0]
    target = inputs[0] if op.name == "aten::copy_" else outputs[0]
    if source.is_cpu == target.is_cpu or not source.numel():
        return NONE
    if not outputs and source.is_cpu and not source.dim():  # `x[0] = scalar` fills the view.
        return NONE
    flags = [each for each in op.args[1:] if type(each) is bool]
    blocks = not op.kwargs.get("non_blocking", flags[0] if flags else False)
    return Syncs(int(blocks), "to_device" if source.is_cpu else "to_host", int(blocks))


def _from_data(op: SeenOp, inputs: list[Any], outputs: list[Any]) -> Syncs:
    data = op.args[-1] if op.args else op.kwargs.get("data")
    if issubclass(type(data), torch.Tensor):
        return _copy(op, [data], outputs) if data is not op.args[0] or len(op.args) == 1 else NONE
    reads = sum(map(_on_device, tensors_in([data])))  # Each tensor in a list is read as a number.
    is_size = type(data) in (int, torch.Size) and bool(outputs[0].dim())
    uploads = not outputs[0].is_cpu and outputs[0].numel() > 0 and not is_size
    return Syncs(reads + uploads, "to_device" if uploads and not reads else None)


def _index(op: SeenOp, inputs: list[Any], outputs: list[Any]) -> Syncs:
    """A mask is turned into positions, a scalar is read, and a list or a CPU tensor is uploaded."""
    target, index = op.args[0], _argument(op, 1, "indices")
    parts = index if type(index) is tuple else (index,)
    tensors = [each for each in parts if issubclass(type(each), torch.Tensor)]
    masks = sum(each.dtype in _MASKS and not each.is_cpu for each in tensors)
    scalars = sum(
        _on_device(each) and not each.dim() and each.dtype not in _MASKS for each in tensors
    )
    uploads = sum(each.is_cpu and each.dim() > 0 for each in tensors)
    uploads += sum(
        type(each) is list or (hasattr(type(each), "ndim") and not tensors_in([each]))
        for each in parts
    )
    uploads *= not target.is_cpu
    if op.name.startswith("aten::index_put"):
        value = _argument(op, 2, "values")
        is_number = not _on_device(value) and getattr(value, "numel", lambda: 1)() == 1
        if is_number and masks == len(tensors) == 1 and not uploads:
            return NONE  # PyTorch runs masked_fill_ in its place.
        uploads += is_number and not target.is_cpu
    direction = "to_device" if uploads and not masks + scalars else None
    return Syncs(masks + scalars + uploads, direction, masks)


def _repeat_interleave(op: SeenOp, inputs: list[Any], outputs: list[Any]) -> Syncs:
    repeats = _argument(op, 1, "repeats", op.args[0] if op.args else None)
    return Syncs(2 * (_on_device(repeats) and op.kwargs.get("output_size") is None))


def _one_hot(op: SeenOp, inputs: list[Any], outputs: list[Any]) -> Syncs:
    return Syncs(int(_argument(op, 1, "num_classes", -1) == -1))


def _where(op: SeenOp, inputs: list[Any], outputs: list[Any]) -> Syncs:
    return Syncs(int(len(op.args) + len(op.kwargs) == 1))  # With one argument it is nonzero().


_RULES: dict[str, Callable[[SeenOp, list[Any], list[Any]], Syncs]] = {
    **dict.fromkeys(_COPIES, _copy),
    **dict.fromkeys(("aten::index", "aten::index_put", "aten::index_put_"), _index),
    WRAPS_DATA: _from_data,
    "aten::repeat_interleave": _repeat_interleave,
    "aten::one_hot": _one_hot,
    "aten::where": _where,
}
