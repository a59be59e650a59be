"""Sizes and shapes of tensors, whichever framework they are of."""

from math import prod
from typing import Any

MAX_SHAPES_KEPT = 20_000
MAX_SHAPES_SHOWN = 3


class InputSizes:
    def __init__(self) -> None:
        self.known: dict[int, tuple[int, int]] = {}

    def of(self, module_and_shapes: tuple[Any, ...]) -> tuple[int, int]:
        """The number of these shapes among those seen so far, and their count of elements."""
        key, shapes = hash(module_and_shapes), module_and_shapes[1:]
        known = self.known.get(key)
        if known is None:
            # The ragged dimension of a nested tensor is a symbol.
            size = sum(prod(n for n in shape if type(n) is int) for shape in shapes)
            if len(self.known) >= MAX_SHAPES_KEPT:
                return 0, size
            known = self.known[key] = len(self.known) + 1, size
        return known


def describe_shapes(tensors: list[Any]) -> str:
    shown = [str(list(tensor.shape)) for tensor in tensors[:MAX_SHAPES_SHOWN]]
    return ", ".join(shown + ["..."] * (len(tensors) > MAX_SHAPES_SHOWN))


def size_in_bytes(tensors: list[Any]) -> int:
    return sum(int(tensor.numel() * tensor.element_size()) for tensor in tensors)
