"""Questions about tensors, local or global, that queue no work."""

from typing import Any

import oneflow as flow

MAX_SHAPES_SHOWN = 3
_GROUPS = (list, tuple, flow._oneflow_internal.TensorTuple)


def device_type(tensor: Any) -> str:
    return "cuda" if tensor.is_cuda else "cpu"


def size_in_bytes(tensor: Any) -> int:
    return int(tensor.numel() * tensor.element_size())


def tensors_in(values: Any) -> list[Any]:
    found = []
    for value in values:
        if isinstance(value, flow.Tensor):
            found.append(value)
        elif isinstance(value, _GROUPS):
            found += [each for each in value if isinstance(each, flow.Tensor)]
    return found


def describe_shapes(tensors: list[Any]) -> str:
    shown = [str(list(tensor.shape)) for tensor in tensors[:MAX_SHAPES_SHOWN]]
    return ", ".join(shown + ["..."] * (len(tensors) > MAX_SHAPES_SHOWN))
