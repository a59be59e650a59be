"""The operations in one call of an ATen product, at two for a multiply and an add."""

import re
from functools import lru_cache
from math import prod

from stepprof.recording.kernels import Operands

Shape = tuple[int, ...]

# The position of the left operand. The right one follows it.
_LEFT_OPERAND = {
    **dict.fromkeys(("mm", "bmm", "mv", "scaled_mm", "int_mm"), 0),
    **dict.fromkeys(("addmm", "addmm_activation", "baddbmm", "addbmm", "addmv"), 1),
}


@lru_cache(maxsize=1 << 14)
def count_operations(product: Operands) -> float | None:
    """It is None where the trace lacks a shape or an argument that the count depends on."""
    op = product.op.removeprefix("aten::").strip("_")
    try:
        return float(_count(op, product.shapes, product.scalars)) or None
    except (IndexError, ValueError, ZeroDivisionError, OverflowError):
        return None


def _count(op: str, shapes: tuple[Shape, ...], scalars: tuple[str, ...]) -> float:
    if op in _LEFT_OPERAND:
        left, right = shapes[_LEFT_OPERAND[op] :][:2]
        return 2 * _elements(left) * (1 if op.endswith("mv") else right[-1])
    if op == "convolution":
        return _convolution(shapes[0], shapes[1], scalars)
    if op == "convolution_backward":
        gradient, given, weight = shapes[:3]
        one_pass = _applied(weight, given if _flags(scalars[7])[0] else gradient)
        return one_pass * sum(_flags(scalars[10])[:2])
    if op.endswith("convolution_backward_input"):
        return _applied(shapes[2], shapes[1])
    return _attention(op, shapes, scalars) if "attention" in op else 0


def _convolution(given: Shape, weight: Shape, scalars: tuple[str, ...]) -> int:
    if _flags(scalars[6])[0]:  # It is transposed.
        return _applied(weight, given)
    sides = len(weight) - 2
    # One number may stand for all sides.
    strides, paddings, dilations = ((_numbers(each) * sides)[:sides] for each in scalars[3:6])
    result = [
        (size + 2 * padding - dilation * (width - 1) - 1) // stride + 1
        for size, width, stride, padding, dilation in zip(
            given[2:], weight[2:], strides, paddings, dilations, strict=True
        )
    ]
    return _applied(weight, (given[0], weight[0], *result))


def _applied(weight: Shape, result: Shape) -> int:
    """Each element of the result takes one filter. A transposed convolution's input does."""
    return 2 * _elements(result) * _elements(weight[1:])


def _attention(op: str, shapes: tuple[Shape, ...], scalars: tuple[str, ...]) -> float:
    """The scores that a backward kernel works out again are not counted."""
    is_backward = op.endswith("backward")
    query, key, value = shapes[is_backward:][:3]
    whole = 2 * _elements(query[:-1]) * key[-2] * (query[-1] + value[-1]) * (1 + is_backward)
    # In each of these ops, `is_causal` is the first flag after the dropout's rate.
    dropout = next((n for n, each in enumerate(scalars) if "." in each), len(scalars))
    flags = [each for each in scalars[dropout:] if each in ("True", "False")]
    return whole / 2 if flags[0] == "True" else whole


def _elements(shape: Shape) -> int:
    return prod(shape) if shape else 0


def _numbers(text: str) -> list[int]:
    return [int(each) for each in re.findall(r"\d+", text)]


def _flags(text: str) -> list[bool]:
    return [each == "True" for each in re.findall("True|False", text)]
