"""How often an op makes the host wait for a CUDA device, told from its name and its arguments.

CUDA's sync debug mode would measure this, but it is one switch for the whole process and raises
warnings on the program's other threads. `benchmarks/hidden_syncs.py` checks these rules against it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from stepprof.capture.instruments.ops.op_names import WRAPS_DATA
from stepprof.capture.instruments.ops.op_watch import SeenOp
from stepprof.capture.pytorch.tensors import tensors_in


class Syncs(NamedTuple):
    calls: int = 0
    direction: str | None = None  # It is set where the syncs are blocking copies.
    in_backward: int = 0  # The op's gradient will make so many.


def _by_name(table: dict[int, str]) -> dict[str, int]:
    return {f"aten::{name}": count for count, names in table.items() for name in names.split()}


# These read a size, an answer or an error code back from the device.
_ALWAYS = _by_name(
    {
        1: """allclose argwhere is_nonzero item masked_select nonzero tolist corrcoef cov
            _unique _unique2 unique_dim unique_consecutive
            cholesky inverse linalg_cholesky linalg_inv linalg_solve linalg_lu_factor
            linalg_ldl_factor linalg_eigh linalg_eigvalsh linalg_tensorinv linalg_tensorsolve""",
        2: "bincount svd linalg_svd linalg_svdvals",
        4: "ctc_loss",
    }
)
_IN_BACKWARD = _by_name({1: "trace masked_scatter masked_scatter_", 3: "ctc_loss"})
# These take a number, and read it from a tensor that is given in its place.
_READ_NUMBERS = {
    f"aten::{name}": first
    for first, names in {
        0: "arange linspace logspace zeros ones empty full rand randn randint randperm eye",
        1: "view reshape expand repeat narrow select topk new_zeros new_ones new_empty new_full",
        2: "masked_fill masked_fill_",
        3: "index_fill index_fill_",
    }.items()
    for name in names.split()
}
_COPIES = ("aten::to", "aten::copy_", "aten::type_as")
MASKS = (torch.bool, torch.uint8)
# Later releases upload a CPU mask's positions from pinned memory (PyTorch's pull request 156384).
_SENT_WITHOUT_WAITING = MASKS if torch.__version__ >= "2.8" else ()
NONE = Syncs()


def count_syncs(op: SeenOp, inputs: list[Any], outputs: list[Any]) -> Syncs:
    """For an op with a tensor on the device."""
    if not any(tensor.numel() for tensor in inputs + outputs):
        return NONE
    if op.name in _READ_NUMBERS:
        values = tensors_in(op.args[_READ_NUMBERS[op.name] :])
        return Syncs(sum(_on_device(each) and not each.dim() for each in values))
    rule = _RULES.get(op.name)
    if rule is not None:
        return rule(op, inputs, outputs)
    return Syncs(_ALWAYS.get(op.name, 0), None, _IN_BACKWARD.get(op.name, 0))


def _argument(op: SeenOp, position: int, name: str, default: Any = None) -> Any:
    return op.kwargs.get(name, op.args[position] if len(op.args) > position else default)


def _on_device(value: Any) -> bool:
    return issubclass(type(value), torch.Tensor) and not value.is_cpu


def _copy(op: SeenOp, inputs: list[Any], outputs: list[Any]) -> Syncs:
    if op.name == "aten::copy_" and len(inputs) < 2:  # `x[0] = 1` fills the view.
        return NONE
    source = inputs[-1] if op.name == "aten::copy_" else inputs[0]
    target = inputs[0] if op.name == "aten::copy_" else outputs[0]
    if source.is_cpu == target.is_cpu or not source.numel():
        return NONE
    if not outputs and source.is_cpu and not source.dim():  # So does a CPU scalar.
        return NONE
    flags = [each for each in op.args[1:] if type(each) is bool]
    blocks = not op.kwargs.get("non_blocking", flags[0] if flags else False)
    return Syncs(int(blocks), "to_device" if source.is_cpu else "to_host", int(blocks))


def _from_data(op: SeenOp, inputs: list[Any], outputs: list[Any]) -> Syncs:
    data = op.args[-1] if op.args else op.kwargs.get("data")
    if issubclass(type(data), torch.Tensor):
        return _copy(op._replace(args=(data,)), [data], outputs)
    reads = sum(map(_on_device, tensors_in([data])))  # Each tensor in a list is read as a number.
    is_size = type(data) in (int, torch.Size) and bool(outputs[0].dim())
    uploads = not outputs[0].is_cpu and outputs[0].numel() > 0 and not is_size
    return Syncs(reads + uploads, "to_device" if uploads and not reads else None)


def _index(op: SeenOp, inputs: list[Any], outputs: list[Any]) -> Syncs:
    """A mask is turned into positions, a scalar is read, and a list or a CPU tensor is uploaded."""
    target, index = op.args[0], _argument(op, 1, "indices")
    # PyTorch takes a list that holds tensors for a tuple.
    is_group = type(index) is tuple or (type(index) is list and bool(tensors_in([index])))
    parts = index if is_group else (index,)
    tensors = [each for each in parts if issubclass(type(each), torch.Tensor)]
    masks = sum(each.dtype in MASKS and not each.is_cpu for each in tensors)
    scalars = sum(
        _on_device(each) and not each.dim() and each.dtype not in MASKS for each in tensors
    )
    uploads = sum(
        each.is_cpu and each.dim() > 0 and each.dtype not in _SENT_WITHOUT_WAITING
        for each in tensors
    )
    uploads += sum(
        type(each) is list or (hasattr(type(each), "ndim") and not tensors_in([each]))
        for each in parts
    )
    uploads *= not target.is_cpu
    if op.name.startswith("aten::index_put"):
        value = _argument(op, 2, "values")
        is_number = not tensors_in([value]) or (value.is_cpu and value.numel() == 1)
        if is_number and masks == len(tensors) == 1 and not uploads:
            return NONE  # PyTorch runs masked_fill_ in its place.
        uploads += is_number and not target.is_cpu and scalars < len(tensors) + uploads
    direction = "to_device" if uploads and not masks + scalars else None
    return Syncs(masks + scalars + uploads, direction, masks)


def _repeat_interleave(op: SeenOp, inputs: list[Any], outputs: list[Any]) -> Syncs:
    repeats = _argument(op, 1, "repeats", op.args[0] if op.args else None)
    return Syncs(2 * (_on_device(repeats) and op.kwargs.get("output_size") is None))


def _one_hot(op: SeenOp, inputs: list[Any], outputs: list[Any]) -> Syncs:
    return Syncs(int(_argument(op, 1, "num_classes", -1) == -1))


def _where(op: SeenOp, inputs: list[Any], outputs: list[Any]) -> Syncs:
    return Syncs(int(len(op.args) + len(op.kwargs) == 1))  # With one argument it is nonzero().


def _product(op: SeenOp, inputs: list[Any], outputs: list[Any]) -> Syncs:
    """Its gradient looks for zeros among the factors."""
    dim = _argument(op, 1, "dim")
    factors = inputs[0].shape[dim] if type(dim) is int and inputs[0].dim() else inputs[0].numel()
    return Syncs(in_backward=int(factors > 1))


def _histogram(op: SeenOp, inputs: list[Any], outputs: list[Any]) -> Syncs:
    return Syncs(2 * (_argument(op, 2, "min", 0) == _argument(op, 3, "max", 0)))  # It finds them.


def _equal(op: SeenOp, inputs: list[Any], outputs: list[Any]) -> Syncs:
    return Syncs(int(inputs[0].shape == inputs[1].shape and inputs[0] is not inputs[1]))


_RULES: dict[str, Callable[[SeenOp, list[Any], list[Any]], Syncs]] = {
    **dict.fromkeys(_COPIES, _copy),
    **dict.fromkeys(("aten::index", "aten::index_put", "aten::index_put_"), _index),
    **dict.fromkeys(("aten::prod", "aten::cumprod", "aten::cumprod_"), _product),
    WRAPS_DATA: _from_data,
    "aten::repeat_interleave": _repeat_interleave,
    "aten::equal": _equal,
    "aten::histc": _histogram,
    "aten::one_hot": _one_hot,
    "aten::where": _where,
}
