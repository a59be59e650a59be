"""Counts the operations of products, convolutions, attention and recurrent layers from shapes.

A multiply and add is two operations. Nothing here knows a framework, so a traced step, a compiled
graph and a profiler's trace are all counted alike.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import zip_longest
from math import isqrt, prod
from typing import Any, NamedTuple

MATMUL, CONVOLUTION, ATTENTION, RECURRENT = "matmul", "convolution", "attention", "recurrent"

Shape = Sequence[int]


class Operand(NamedTuple):
    """It stands for a tensor among an op's arguments."""

    shape: Shape
    gradients: float = 0  # How many backward passes compute its gradient.

    @property
    def size(self) -> int:
        return prod(self.shape)


class Count(NamedTuple):
    kind: str
    forward: float  # For an op that is itself a part of backward, this is all that it does.
    backward: float


class _Call(NamedTuple):
    arguments: Sequence[Any]
    keywords: Mapping[str, Any]
    result: Shape | None

    def get(self, position: int, names: str, default: Any = None) -> Any:
        given = (self.keywords[name] for name in names.split() if name in self.keywords)
        value = self.arguments[position] if position < len(self.arguments) else next(given, None)
        return default if value is None else value


def count_operations(
    op: str,
    arguments: Sequence[Any],
    keywords: Mapping[str, Any] | None = None,
    result: Shape | None = None,
) -> Count | None:
    """It is None for any other op, and where the arguments do not tell.

    `arguments` are in the op's own order, with an `Operand` for each tensor and None for what is
    not known. `result` is the shape of the first output, which spares a convolution's strides.
    """
    counter = _COUNTERS.get(plain_name(op))
    try:
        return counter(_Call(arguments, keywords or {}, result)) if counter else None
    except (AttributeError, LookupError, TypeError, ValueError, ZeroDivisionError):
        return None


def is_counted(op: str) -> bool:
    return plain_name(op) in _COUNTERS


def plain_name(op: str) -> str:
    """`addmm` for `aten::addmm_` and `oneflow.addmm`. A library's own op keeps its prefix."""
    return op.removeprefix("aten::").removeprefix("oneflow.").strip("_")


def _product(kind: str, multiplies: float, *factors: Operand) -> Count:
    """Each factor's gradient is a product of the same size."""
    return Count(kind, 2 * multiplies, 2 * multiplies * sum(each.gradients for each in factors))


def _broadcast(*shapes: Shape) -> int:
    sizes = zip_longest(*(reversed(each) for each in shapes), fillvalue=1)
    return prod(max(each) if all(each) else 0 for each in sizes)


def _matmul(call: _Call, first: int = 0) -> Count:
    left = call.get(first, "mat1 batch1 mat" if first else "input a")
    right = call.get(first + 1, "other mat2 batch2 vec tensor b")
    rows, inner = (1, *left.shape)[-2:]
    # The right factor's other side is found by division, since OneFlow may transpose either.
    if call.keywords.get("transpose_a"):
        rows, inner = inner, rows
    columns = prod(right.shape[-2:]) // inner if inner else 0
    batch = _broadcast(left.shape[:-2], right.shape[:-2])
    return _product(MATMUL, batch * rows * inner * columns, left, right)


def _linear(call: _Call) -> Count:
    features, weight = call.get(0, "input x"), call.get(1, "weight")
    return _product(MATMUL, prod(features.shape[:-1]) * weight.size, features, weight)


def _bilinear(call: _Call) -> Count:
    left, right, weight = call.get(0, "input1"), call.get(1, "input2"), call.get(2, "weight")
    return _product(MATMUL, prod(left.shape[:-1]) * weight.size, left, right, weight)


def _tensordot(call: _Call) -> Count:
    """The factors have m·k and k·n elements, and the result has m·n."""
    left, right = call.get(0, "input a"), call.get(1, "other b")
    if call.result is None:
        raise ValueError("the result's shape is needed")
    return _product(MATMUL, isqrt(left.size * right.size * prod(call.result)), left, right)


def _grouped_matmul(call: _Call) -> Count:
    """Each row on the left meets one of the matrices on the right."""
    left, right = call.get(0, "input mat_a"), call.get(1, "mat2 mat_b")
    if len(left.shape) > len(right.shape):
        return _product(MATMUL, left.shape[-2] * right.size, left, right)
    return _product(MATMUL, left.size * right.shape[-1], left, right)


def _einsum(call: _Call) -> Count:
    """The factors are multiplied in pairs: along `path` if there is one, or else from the left."""
    equation, *operands = call.arguments
    operands = operands if isinstance(operands[0], Operand) else operands[0]
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    terms = [
        (_label_sizes(labels, each.shape), each.gradients)
        for labels, each in zip(inputs.split(","), operands, strict=True)
    ]
    kept = set(output) if arrow else {label for label in inputs if inputs.count(label) == 1} | {"."}
    path = list(call.keywords.get("path") or ())
    forward = backward = 0.0
    while len(terms) > 1:
        pair = sorted((path.pop(0), path.pop(0))) if path else (0, 1)
        (right, right_gradients), (left, left_gradients) = terms.pop(pair[1]), terms.pop(pair[0])
        sizes, shared = left | right, left.keys() & right.keys()
        later = {each for each in sizes if each[0] in kept or any(each in t for t, _ in terms)}
        if shared - later:  # Otherwise nothing is summed, and it is an elementwise product.
            operations = 2 * prod(sizes[each] for each in shared | later)
            forward += operations
            backward += operations * (left_gradients + right_gradients)
        made = {each: sizes[each] for each in later}, max(left_gradients, right_gradients)
        terms.insert(len(terms) if call.keywords.get("path") else 0, made)
    return Count(MATMUL, forward, backward)


def _label_sizes(labels: str, shape: Shape) -> dict[str, int]:
    """The dimensions of an ellipsis are `.1`, `.2` and so on from its end. Ones are left out."""
    before, _, after = labels.partition("...")
    hidden = [f".{n}" for n in range(len(shape) - len(before) - len(after), 0, -1)]
    named = zip([*before, *hidden, *after], shape, strict=True)
    return {label: size for label, size in named if size != 1}


def _convolution(call: _Call, is_transposed: bool = False, strides_at: int = 3) -> Count:
    """A weight's second dimension holds only one group's channels, so groups need no care."""
    image, weight = call.get(0, "input x"), call.get(1, "weight")
    if is_transposed:
        positions = image.size // weight.shape[0]
    elif call.result is not None:
        positions = prod(call.result) // weight.shape[0]
    else:
        positions = _output_positions(image.shape, weight.shape[2:], call, strides_at)
    return _product(CONVOLUTION, positions * weight.size, image, weight)


def _output_positions(image: Shape, kernel: Shape, call: _Call, strides_at: int) -> int:
    def for_each_side(position: int, name: str) -> list[int]:
        value = call.get(position, name)
        values = [value] if isinstance(value, int) else list(value)
        return values * (len(kernel) // len(values))

    sides = zip(
        image[-len(kernel) :],
        kernel,
        for_each_side(strides_at, "stride"),
        for_each_side(strides_at + 1, "padding"),
        for_each_side(strides_at + 2, "dilation"),
        strict=True,
    )
    batch = prod(image[: -len(kernel) - 1])
    return batch * prod((n + 2 * pad - gap * (k - 1) - 1) // by + 1 for n, k, by, pad, gap in sides)


def _any_convolution(call: _Call) -> Count:
    return _convolution(call, bool(call.get(6, "transposed")))


def _convolution_backward(call: _Call) -> Count:
    gradient, image, weight = call.arguments[:3]
    wanted = sum(map(bool, call.get(10, "output_mask")[:2]))
    inner = _Call([image, weight], {}, gradient.shape)
    return Count(CONVOLUTION, wanted * _convolution(inner, bool(call.get(7, ""))).forward, 0)


def _attention(call: _Call, causal_at: int = 5) -> Count:
    """The query's heads count, so grouped keys and values make no difference."""
    query, key, value = call.get(0, "query"), call.get(1, "key"), call.get(2, "value")
    queries, keys = query.shape[-2], key.shape[-2]
    pairs = queries * keys
    if call.get(causal_at, "is_causal"):  # A fused kernel skips the pairs that are masked.
        diagonal = min(queries, keys)
        pairs = diagonal * (diagonal + 1) // 2 + (queries - diagonal) * keys
    pairs *= _broadcast(query.shape[:-2], key.shape[:-2])
    weights = Operand((), max(query.gradients, key.gradients))
    return _add(
        ATTENTION,
        _product(ATTENTION, pairs * query.shape[-1], query, key),
        _product(ATTENTION, pairs * value.shape[-1], weights, value),
    )


def _attention_backward(call: _Call, causal_at: int) -> Count:
    operands = [Operand(each.shape, 1) for each in call.arguments[1:4]]
    inner = _Call(operands, {"is_causal": call.get(causal_at, "is_causal")}, None)
    return Count(ATTENTION, _attention(inner).backward, 0)


def _multi_head_attention(call: _Call) -> Count:
    """A compiled graph has this whole function as one node. Its inputs have the length first."""
    inputs = [call.get(at, name) for at, name in enumerate(("query", "key", "value"))]
    width, out_weight = inputs[0].shape[-1], call.get(11, "out_proj_weight")
    weight = call.get(5, "in_proj_weight") or call.get(18, "q_proj_weight")
    projections = [_product(MATMUL, each.size * width, each, weight) for each in inputs]
    gradients = max(each.gradients for each in (*inputs, weight))
    heads = [Operand((*each.shape[1:-1], each.shape[0], width), gradients) for each in inputs]
    skips_masked = call.get(24, "is_causal") and not (
        call.get(15, "need_weights", True) or call.get(14, "key_padding_mask")
    )
    attention = _attention(_Call(heads, {"is_causal": skips_masked}, None))
    output = _product(MATMUL, heads[0].size * width, heads[0], out_weight)
    return _add(ATTENTION, *projections, attention, output)


def _encoder_layer(call: _Call) -> Count:
    """PyTorch's fused layer for inference: its batch comes first, and it has no backward."""
    source, *rest = call.arguments
    weights = [each for each in rest[:17] if isinstance(each, Operand) and len(each.shape) == 2]
    multiplies = prod(source.shape[:-1]) * sum(each.size for each in weights)
    return _product(ATTENTION, multiplies + 2 * source.size * source.shape[-2])


def _native_attention(call: _Call) -> Count:
    query, key = call.arguments[:2]
    projections = 2 * (query.size + key.size) * query.shape[-1]
    return _product(ATTENTION, projections + 2 * query.size * key.shape[-2])


def _recurrent(call: _Call) -> Count:
    """Each position of each sequence meets every matrix once."""
    sequence = call.arguments[0]
    at = 3 if isinstance(call.arguments[3], list | tuple) else 2  # Packed ones have their sizes.
    matrices = [each for each in call.arguments[at] if len(each.shape) == 2]
    layers, directions = call.arguments[at + 2], 2 if call.arguments[at + 5] else 1
    firsts = {n * len(matrices) // (layers * directions) for n in range(directions)}
    state = Operand((), max(each.gradients for each in (sequence, *matrices)))
    positions = prod(sequence.shape[:-1])
    products = [
        _product(RECURRENT, positions * each.size, sequence if n in firsts else state, each)
        for n, each in enumerate(matrices)
    ]
    return _add(RECURRENT, *products)


def _recurrent_cell(call: _Call) -> Count:
    features, state, input_weight, state_weight = call.arguments[:4]
    state = state if isinstance(state, Operand) else state[0]
    pairs = (features, input_weight), (state, state_weight)
    return _add(RECURRENT, *(_linear(_Call(pair, {}, None)) for pair in pairs))


def _add(kind: str, *counts: Count) -> Count:
    return Count(kind, sum(each.forward for each in counts), sum(each.backward for each in counts))


_FUSED = "scaled_dot_product"
_COUNTERS_BY_NAMES: dict[str, Callable[[_Call], Count]] = {
    "matmul linalg_matmul mm bmm mv dot vdot int_mm scaled_mm batch_matmul": _matmul,
    "addmm addmv addbmm baddbmm addmm_activation": partial(_matmul, first=1),
    "linear fused_matmul_bias": _linear,
    "bilinear": _bilinear,
    "tensordot inner": _tensordot,
    "grouped_mm scaled_grouped_mm": _grouped_matmul,
    "einsum": _einsum,
    "conv1d conv2d conv3d": _convolution,
    "conv_transpose1d conv_transpose2d conv_transpose3d deconv1d deconv2d deconv3d": partial(
        _convolution, is_transposed=True
    ),
    "convolution": _any_convolution,
    "convolution_backward": _convolution_backward,
    f"{_FUSED}_attention {_FUSED}_attention_math": _attention,
    f"{_FUSED}_flash_attention {_FUSED}_flash_attention_for_cpu": partial(_attention, causal_at=4),
    f"{_FUSED}_efficient_attention {_FUSED}_cudnn_attention": partial(_attention, causal_at=6),
    f"{_FUSED}_flash_attention_backward": partial(_attention_backward, causal_at=11),
    f"{_FUSED}_flash_attention_for_cpu_backward": partial(_attention_backward, causal_at=7),
    f"{_FUSED}_efficient_attention_backward": partial(_attention_backward, causal_at=11),
    f"{_FUSED}_cudnn_attention_backward": partial(_attention_backward, causal_at=14),
    "multi_head_attention_forward": _multi_head_attention,
    "transformer_encoder_layer_fwd": _encoder_layer,
    "native_multi_head_attention": _native_attention,
    "lstm gru rnn_tanh rnn_relu": _recurrent,
    "lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell": _recurrent_cell,
}
_COUNTERS = {name: count for names, count in _COUNTERS_BY_NAMES.items() for name in names.split()}
