"""Questions about tensors, local or global, that queue no work."""

from typing import Any

import oneflow as flow

_GROUPS = (list, tuple, flow._oneflow_internal.TensorTuple)


def device_type(tensor: Any) -> str:
    return "cuda" if tensor.is_cuda else "cpu"


def tensors_in(values: Any) -> list[Any]:
    found = []
    for value in values:
        if isinstance(value, flow.Tensor):
            found.append(value)
        elif isinstance(value, _GROUPS):
            found += [each for each in value if isinstance(each, flow.Tensor)]
    return found
