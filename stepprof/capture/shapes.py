"""Sizes and shapes of tensors, whichever framework they are of."""

from collections.abc import Sequence
from math import prod
from typing import Any

MAX_SHAPES_KEPT = 20_000
MAX_SHAPES_SHOWN = 3


class InputSizes:
    def __init__(self) -> None:
        self._known: dict[int, tuple[int, int]] = {}

    def of(self, module: int, shapes: Sequence[Sequence[int]]) -> tuple[int, int]:
        """The number of these shapes among those seen so far, and their count of elements."""
        key = hash((module, *shapes))
        known = self._known.get(key)
        if known is None:
            # The ragged dimension of a nested tensor is a symbol.
            size = sum(prod(n for n in shape if type(n) is int) for shape in shapes)
            if len(self._known) >= MAX_SHAPES_KEPT:
                return 0, size
            known = self._known[key] = len(self._known) + 1, size
        return known


def describe_shapes(tensors: list[Any]) -> str:
    shown = [str(list(tensor.shape)) for tensor in tensors[:MAX_SHAPES_SHOWN]]
    return ", ".join(shown + ["..."] * (len(tensors) > MAX_SHAPES_SHOWN))


def size_in_bytes(tensors: list[Any]) -> int:
    return sum(int(tensor.numel() * tensor.element_size()) for tensor in tensors)
