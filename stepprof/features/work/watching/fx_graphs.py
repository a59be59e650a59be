"""Reads the ops and shapes of a graph that Dynamo hands to its back end.

Only plain attributes of its fake tensors are read. A comparison of sizes would add a guard.
"""

import re
from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import Any

import torch

from stepprof.capture.patching import torch_internals as internals
from stepprof.features.work.operations import plain_name
from stepprof.features.work.watching.graph_breaks import Lines
from stepprof.features.work.watching.noted_ops import (
    NotedOp,
    NotedTensor,
    is_noted,
    map_tensors,
    note_arguments,
    sounds_costly,
)

_FRAME = re.compile(r'File "(.*)", line (\d+), in (\S+)')
# These run their first graph once. Others, such as a branch or a loop, may not.
_WRAPPERS = re.compile(r"checkpoint|wrap|invoke_subgraph|autograd_function_apply")


class GraphOps:
    """A tensor that is an input of the graph has that input's position as its `key`."""

    def __init__(self, module: Any) -> None:
        inputs = [node for node in module.graph.nodes if node.op == "placeholder"]
        self._positions = {node.name: at for at, node in enumerate(inputs)}
        self._symbols: dict[Any, tuple[int, int | None]] = {}  # The input and dimension of each.
        for at, node in enumerate(inputs):
            value = _example(node)
            sizes = enumerate(value.shape) if _is_dense(value) else [(None, value)]
            for dimension, size in sizes:
                if isinstance(size, torch.SymInt) and size.node.expr.is_Symbol:
                    self._symbols[size.node.expr] = at, dimension
        self._ops = list(self._read(module, is_outermost=True, is_recomputed=False))
        traces = (node.stack_trace for node in module.graph.nodes if node.op.startswith("call"))
        frames = _FRAME.findall(next(filter(None, traces), ""))
        self.first_lines: Lines = tuple((file, int(line), name) for file, line, name in frames)

    def ops_of_call(self, inputs: Sequence[Any], noted: Sequence[Any]) -> list[NotedOp]:
        """With this call's sizes. `noted` has a `NotedTensor` for each of `inputs` that is one."""
        sizes = {
            symbol: inputs[at] if dimension is None else inputs[at].shape[dimension]
            for symbol, (at, dimension) in self._symbols.items()
        }
        evaluate = cache(lambda size: size if type(size) is int else int(size.xreplace(sizes)))

        def fill(tensor: NotedTensor) -> NotedTensor:
            given = None if tensor.key is None else noted[tensor.key]
            if isinstance(given, NotedTensor):
                return given
            return NotedTensor(tuple(map(evaluate, tensor.shape)), tensor.requires_grad)

        def fill_op(op: NotedOp) -> NotedOp:
            try:
                filled = map_tensors([op.arguments, op.keywords, op.result], fill)
            except TypeError:  # A size depends on the data.
                filled = [], {}, None
            return op._replace(arguments=filled[0], keywords=filled[1], result=filled[2])

        return list(map(fill_op, self._ops))

    def _read(self, module: Any, is_outermost: bool, is_recomputed: bool) -> Iterator[NotedOp]:
        note = partial(self._note_value, is_outermost)
        for node in module.graph.nodes:
            if not node.op.startswith("call"):
                continue
            name, arguments = _name_call(module, node)
            if _WRAPPERS.search(name) and (inner := _first_subgraph(module, node)) is not None:
                yield from self._read(inner, False, is_recomputed or "checkpoint" in name)
            elif is_noted(name) or sounds_costly(name) or _first_subgraph(module, node):
                value = _example(node)
                value = value[0] if isinstance(value, tuple | list) and value else value
                noted = NotedOp(name, [], {}, None, "", "")
                if is_noted(name) and _is_dense(value):
                    given, named = note_arguments(name, arguments, node.kwargs, note)
                    dtype, device = str(value.dtype).removeprefix("torch."), str(value.device)
                    noted = NotedOp(name, given, named, note(value), dtype, device)
                yield noted._replace(is_compiled=True, is_recomputed=is_recomputed)

    def _note_value(self, is_outermost: bool, value: Any) -> NotedTensor | None:
        position = None
        if isinstance(value, torch.fx.Node):
            position = self._positions.get(value.name) if is_outermost else None
            value = _example(value)
        if not _is_dense(value):
            return None
        shape = tuple(size if type(size) is int else size.node.expr for size in value.shape)
        return NotedTensor(shape, value.requires_grad, key=position)


def _example(node: Any) -> Any:
    return node.meta.get("example_value")


def _is_dense(value: Any) -> bool:
    """A distributed tensor has the shape of all ranks' parts together."""
    is_tensor = isinstance(value, torch.Tensor) and not value.is_nested
    return is_tensor and not hasattr(type(value), "__tensor_flatten__")


def _name_call(module: Any, node: Any) -> tuple[str, Sequence[Any]]:
    if node.op == "call_module":
        return _name_layer(module.get_submodule(node.target), node.args)
    if node.op == "call_method":
        return f"aten::{plain_name(node.target)}", node.args
    if internals.is_registered_op(node.target):
        return internals.name_of_registered_op(node.target), node.args
    return f"aten::{getattr(node.target, '__name__', '')}", node.args


def _name_layer(layer: Any, arguments: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """Before version 2.5, Dynamo leaves PyTorch's own layers whole."""
    kind = type(layer).__name__.lower().replace("convtranspose", "conv_transpose")
    if kind.startswith(("linear", "conv", "embedding")):
        given = [layer.weight, *arguments] if kind == "embedding" else [*arguments, layer.weight]
        return f"aten::{kind}", given
    has_matrices = any(each.dim() > 1 for each in layer.parameters())
    return f"{type(layer).__name__} (its linear layers)" if has_matrices else kind, arguments


def _first_subgraph(module: Any, node: Any) -> Any:
    named = [each for each in node.all_input_nodes if each.op == "get_attr"]
    found = (getattr(module, each.target, None) for each in named)
    return next((each for each in found if isinstance(each, torch.fx.GraphModule)), None)
