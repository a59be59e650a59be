"""Sizes and shapes of tensors, whichever framework they are of."""

from typing import Any

MAX_SHAPES_SHOWN = 3


def describe_shapes(tensors: list[Any]) -> str:
    shown = ", ".join(str(list(tensor.shape)) for tensor in tensors[:MAX_SHAPES_SHOWN])
    return f"{shown}, ..." if len(tensors) > MAX_SHAPES_SHOWN else shown


def size_in_bytes(tensors: list[Any]) -> int:
    return sum(int(tensor.numel() * tensor.element_size()) for tensor in tensors)
