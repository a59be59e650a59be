"""Sizes and shapes of tensors, whichever framework they are of."""

from collections.abc import Sequence
from math import prod
from typing import Any

from stepprof.capture.step_log import INPUT_SIZE, NEW_SHAPES

MAX_SHAPES_KEPT = 20_000
MAX_SHAPES_SHOWN = 3


class InputSizes:
    def __init__(self) -> None:
        self._sizes: dict[int, int] = {}  # of the input shapes seen so far

    def add(self, sums: list[float], module: int, shapes: Sequence[Sequence[int]]) -> None:
        key = hash((module, *shapes))
        size = self._sizes.get(key)
        if size is None:
            # The ragged dimension of a nested tensor is a symbol.
            size = sum(prod(n for n in shape if type(n) is int) for shape in shapes)
            if len(self._sizes) < MAX_SHAPES_KEPT:
                self._sizes[key] = size
                sums[NEW_SHAPES] += 1
        sums[INPUT_SIZE] += size


def describe_shapes(tensors: list[Any]) -> str:
    shown = [str(list(tensor.shape)) for tensor in tensors[:MAX_SHAPES_SHOWN]]
    return ", ".join(shown + ["..."] * (len(tensors) > MAX_SHAPES_SHOWN))


def size_in_bytes(tensors: list[Any]) -> int:
    return sum(int(tensor.numel() * tensor.element_size()) for tensor in tensors)
