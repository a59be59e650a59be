"""Which of PyTorch's built-in functions are ops, and what ATen calls them."""

import functools
import re
from typing import Any

import torch

from stepprof.capture.patching import torch_internals as internals

WRAPS_DATA = "torch.tensor"
FROM_BUFFER = "torch.from_numpy"
READS = ("aten::item", "aten::is_nonzero", "aten::tolist")  # They take only their tensor.

_OP_MODULES = re.compile(internals.OP_MODULES_PATTERN)
_REGISTERED = internals.REGISTERED_OPS_PREFIX
# These have a schema, but only answer a question about the tensor.
_QUESTIONS = re.compile(
    r"is_(?!nonzero)|(dim|size|stride|numel|storage_offset|get_device|retain_grad|result_type"
    r"|requires_grad_|record_stream|has_names|element_size|_is_\w+|sym_\w+|\w+_dim)$"
)
_CASTS = "bfloat16 bool byte cdouble cfloat char cpu cuda double float half int long short type xpu"
_WITHOUT_SCHEMA = {
    **dict.fromkeys(_CASTS.split(), "aten::to"),
    **dict.fromkeys(("tensor", "as_tensor", "asarray", "new_tensor", "new"), WRAPS_DATA),
    **dict.fromkeys(("from_numpy", "frombuffer"), FROM_BUFFER),
    **dict.fromkeys(("__float__", "__int__", "__index__", "__complex__"), "aten::item"),
    "__bool__": "aten::is_nonzero",
    "tolist": "aten::tolist",
}
# The operators that are written in C. Those in Python call a built-in function, which is seen.
OPERATORS = {
    f"__{name}__": f"aten::{op}"
    for names, op in (
        ("add radd", "add"), ("iadd", "add_"), ("sub", "sub"), ("isub", "sub_"),
        ("mul rmul", "mul"), ("imul", "mul_"), ("truediv", "div"), ("itruediv", "div_"),
        ("ifloordiv", "floor_divide_"), ("mod", "remainder"), ("imod", "remainder_"),
        ("matmul", "matmul"), ("neg", "neg"), ("abs", "abs"), ("invert", "bitwise_not"),
        ("and rand", "bitwise_and"), ("or ror", "bitwise_or"), ("xor rxor", "bitwise_xor"),
        ("iand", "bitwise_and_"), ("ior", "bitwise_or_"), ("ixor", "bitwise_xor_"),
        ("lshift", "__lshift__"), ("rshift", "__rshift__"),
        ("eq", "eq"), ("ne", "ne"), ("lt", "lt"), ("le", "le"), ("gt", "gt"), ("ge", "ge"),
        ("getitem", "index"), ("setitem", "index_put_"),
    )
    for name in names.split()
}  # fmt: skip


# These only pass their work on. They are listed under the op that does it, as a profiler would.
_DONE_BY = {
    f"aten::{name}": f"aten::{op}"
    for names, op in (
        ("conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d", "convolution"),
        ("to type_as", "_to_copy"), ("item", "_local_scalar_dense"),
        ("softmax", "_softmax"), ("log_softmax", "_log_softmax"),
        ("layer_norm", "native_layer_norm"), ("group_norm", "native_group_norm"),
        ("batch_norm", "native_batch_norm"), ("concat concatenate", "cat"), ("square", "pow"),
    )
    for name in names.split()
}  # fmt: skip
_PRODUCTS = {(1, 1): "aten::dot", (2, 1): "aten::mv"}


def listed_name(op: str, inputs: list[Any]) -> str:
    if op == "aten::linear" and len(inputs) > 1:
        return "aten::addmm" if len(inputs) > 2 else "aten::mm"
    if op == "aten::matmul" and len(inputs) > 1:
        left, right = inputs[0].dim(), inputs[1].dim()
        return "aten::bmm" if right > 2 else _PRODUCTS.get((min(left, 2), right), "aten::mm")
    return _DONE_BY.get(op, op)


def name_of_builtin(function: Any) -> str | None:
    """None for anything but an op. It is asked about every built-in function that is called."""
    module = function.__module__
    if module is None:
        is_method = issubclass(type(function.__self__), torch.Tensor)
        return _aten_name(function.__name__) if is_method else None
    return _function_name(module, function.__name__) if type(module) is str else None


def is_registered(name: str) -> bool:
    return name.startswith(_REGISTERED)


def name_of_indexing(op: str, index: Any) -> str:
    """Indexing with integers and slices makes a view, and assigning to one is a copy."""
    parts = index if type(index) is tuple else (index,)
    if any(isinstance(each, list | torch.Tensor) or hasattr(type(each), "ndim") for each in parts):
        return op
    if op == "aten::index_put_":
        return "aten::copy_"
    return "aten::select" if any(type(each) is int for each in parts) else "aten::slice"


@functools.cache
def makes_view(op: str) -> bool:
    """Whether its result shares its input's memory. `to` and `contiguous` mostly copy."""
    if op in ("aten::to", "aten::contiguous") or not op.startswith("aten::"):
        return False
    aliases = [each.alias_info for schema in _schemas(op) for each in schema.returns]
    return any(alias is not None and not alias.is_write for alias in aliases)


@functools.lru_cache(maxsize=4096)
def _function_name(module: str, name: str) -> str | None:
    if module.startswith(_REGISTERED):
        return None if module == _REGISTERED + "profiler" else module
    return _aten_name(name) if _OP_MODULES.match(module) else None


@functools.cache
def _aten_name(name: str) -> str | None:
    if name in _WITHOUT_SCHEMA or name in OPERATORS:
        return _WITHOUT_SCHEMA.get(name) or OPERATORS[name]
    return f"aten::{name}" if not _QUESTIONS.match(name) and _schemas(f"aten::{name}") else None


def _schemas(op: str) -> list[Any]:
    return list(internals.schemas_of_op(op))
