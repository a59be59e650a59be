"""What is kept of a traced op, and how it is written down. It knows no framework."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from string import ascii_letters
from typing import Any, NamedTuple

from stepprof.capture.core.journal import Journal
from stepprof.capture.core.stacks.sites import Site
from stepprof.features.work.operations import is_counted, plain_name

MAX_LIST = 256  # A deep recurrent layer is given all its weights in one list.
# They have no operations to count, but show attention that is written out, and the tokens.
TELLING_OPS = ("softmax", "embedding")
# What such a name stands for is likely to be costly, so it is named if it cannot be counted.
COSTLY_NAME = re.compile(
    r"attn|attention|flash|gemm|matmul|mm\b|linear(?<!.bilinear)|conv(?!ert)|scan|mamba|expert|moe"
    r"|graphed|triton|fft|stft|cdist|linalg_(?!\w*norm|cross)|svd|cholesky|solve|inverse",
    re.IGNORECASE,
)


class NotedTensor(NamedTuple):
    shape: tuple[Any, ...]
    requires_grad: bool
    is_parameter: bool = False
    key: int | None = None  # Where its gradient goes in autograd's graph, if that is known.


class NotedOp(NamedTuple):
    name: str
    arguments: list[Any]
    keywords: dict[str, Any]
    result: NotedTensor | None  # It is None for an op that can only be named.
    dtype: str
    device: str
    module: str = ""
    site: Site | None = None
    nodes: range = range(0)  # The numbers of the autograd nodes that it made.
    has_graph: bool = True  # Gradients were enabled.
    is_channels_last: bool | None = None
    is_compiled: bool = False
    is_recomputed: bool = False


class Gradients(NamedTuple):
    """How many backward passes compute a tensor's gradient, and how many of them for nothing."""

    computed: int
    needless: int = 0


@cache
def is_noted(op: str) -> bool:
    return is_counted(op) or plain_name(op) in TELLING_OPS


@cache
def sounds_costly(op: str) -> bool:
    return COSTLY_NAME.search(op) is not None and "upsample" not in op


def note_arguments(
    op: str,
    arguments: Iterable[Any],
    keywords: Mapping[str, Any],
    note_other: Callable[[Any], Any],
) -> tuple[list[Any], dict[str, Any]]:
    """Whole numbers and flags stay. `note_other` is given the rest, and knows the tensors."""

    def note(value: Any) -> Any:
        if value is None or type(value) in (int, bool):
            return value
        if issubclass(type(value), list | tuple):
            return [note(each) for each in value[:MAX_LIST]]
        if type(value) is str:
            return _rename_labels(value) if op.endswith("einsum") else None
        return note_other(value)

    return list(map(note, arguments)), {name: note(each) for name, each in keywords.items()}


def map_tensors(value: Any, change: Callable[[NotedTensor], Any]) -> Any:
    if isinstance(value, NotedTensor):
        return change(value)
    if isinstance(value, dict):
        return {name: map_tensors(each, change) for name, each in value.items()}
    return [map_tensors(each, change) for each in value] if isinstance(value, list) else value


def op_notes(
    journal: Journal,
    step_start: float,
    ops: Iterable[NotedOp],
    gradients_of: Callable[[NotedOp, NotedTensor], Gradients],
) -> Iterator[list[Any]]:
    """Calls that are alike share a note, in the order of their first calls."""
    calls: dict[tuple[int, str], int] = {}
    for op in ops:
        key = journal.stack_number(op.site), json.dumps(_describe(op, gradients_of))
        calls[key] = calls.get(key, 0) + 1
        yield []
    for (stack, text), count in calls.items():
        yield ["entry", step_start, "work_op", stack, {**json.loads(text), "calls": count}]


def _describe(
    op: NotedOp, gradients_of: Callable[[NotedOp, NotedTensor], Gradients]
) -> dict[str, Any]:
    def describe(tensor: NotedTensor) -> dict[str, Any]:
        computed, needless = gradients_of(op, tensor)
        extras = {"gradients": computed, "needless": needless, "parameter": tensor.is_parameter}
        return {"shape": tensor.shape, **{name: each for name, each in extras.items() if each}}

    fields = {
        "op": op.name,
        "arguments": map_tensors(op.arguments, describe),
        "keywords": map_tensors(op.keywords, describe) or None,
        "result": op.result and op.result.shape,
        "dtype": op.dtype,
        "device": op.device,
        "module": op.module,
        "channels_last": op.is_channels_last,
        "compiled": op.is_compiled or None,
        "recomputed": op.is_recomputed or None,
    }
    return {name: value for name, value in fields.items() if value is not None}


def _rename_labels(equation: str) -> str:
    """A recording holds no string of the program's, and only the labels' pattern matters."""
    labels = dict.fromkeys(each for each in equation if each not in ",.-> ")
    return equation.translate(dict(zip(map(ord, labels), ascii_letters, strict=False)))
