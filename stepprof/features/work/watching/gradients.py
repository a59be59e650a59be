"""Which gradients a traced step's backward passes compute, and which of those anyone uses.

Autograd's graph is copied as numbers: a node's own, or for a leaf the negative of its id.
"""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import torch

from stepprof.capture.patching import torch_internals as internals
from stepprof.capture.pytorch.backward_split import graph_nodes
from stepprof.features.work.watching.noted_ops import Gradients, NotedOp, NotedTensor

_PRODUCT_NODE = re.compile(r"(Add|Badd)?[Bb]?[Mm]mBackward|Convolution|ScaledDot|\w+Rnn")


def key_of(tensor: Any) -> int:
    node = tensor.grad_fn
    return -id(tensor) if node is None else internals.number_of_node(node)


class BackwardPass:
    """`inputs` are the tensors whose gradients the program asked for, if it named any."""

    def __init__(self, roots: Any, inputs: Iterable[Any], line: int) -> None:
        self.line = line  # It stands for the stack that began the pass.
        self.asked = {key_of(each) for each in inputs if isinstance(each, torch.Tensor)}
        self.parameters: dict[int, int] = {}  # Their sizes. Those with hooks are left out.
        self.functions: dict[int, str] = {}  # The names of the nodes that are written in Python.
        self.products: dict[int, str] = {}
        self._leaves: set[int] = set()
        self._users: dict[int, list[int]] = defaultdict(list)
        keys = {node: self._add_node(node) for node in graph_nodes(roots)}
        for node, key in keys.items():
            for following, _ in node.next_functions:
                if following in keys:
                    self._users[keys[following]].append(key)

    @cached_property
    def computed(self) -> set[int]:
        return self._leading_to(self.asked or self._leaves)

    def needed(self, unused: set[int]) -> set[int]:
        """What would still be computed if these parameters were frozen."""
        if self.asked or not unused:
            return self.computed
        # A reentrant checkpoint keeps its parameters out of the graph, and they may be trained.
        hiding = {number for number, name in self.functions.items() if "Checkpoint" in name}
        return self._leading_to((self._leaves - unused) | hiding)

    def _add_node(self, node: Any) -> int:
        name = type(node).__name__
        if name == "AccumulateGrad":
            leaf = node.variable
            self._leaves.add(-id(leaf))
            if isinstance(leaf, torch.nn.Parameter) and not internals.has_gradient_hooks(leaf):
                self.parameters[-id(leaf)] = leaf.numel()
            return -id(leaf)
        number = internals.number_of_node(node)
        if isinstance(node, torch.autograd.function.BackwardCFunction):
            self.functions[number] = name.removesuffix("Backward")
        elif _PRODUCT_NODE.match(name):
            self.products[number] = name
        return number

    def _leading_to(self, targets: set[int]) -> set[int]:
        found, waiting = set(targets), list(targets)
        while waiting:
            users = [each for each in self._users.get(waiting.pop(), ()) if each not in found]
            found.update(users)
            waiting += users
        return found


class StepGradients:
    def __init__(self, passes: list[BackwardPass], unused: set[int]) -> None:
        self._passes = [(each, each.computed, each.needed(unused)) for each in passes]
        self._numbers = sorted({key for each in passes for key in each.computed if key >= 0})
        self._functions = {number for each in passes for number in each.functions}

    def place(self, op: NotedOp) -> NotedOp:
        """An op inside an autograd function has no node of its own, and gets the function's."""
        lines = op.site.lines if op.site is not None else ()
        files = [(code.co_filename.replace("\\", "/"), code.co_name) for code, _ in lines]
        if not op.has_graph and any(f.endswith("autograd/function.py") for f, _ in files):
            at = bisect_left(self._numbers, op.nodes.start)
            if at and (number := self._numbers[at - 1]) in self._functions:
                op = op._replace(nodes=range(number, number + 1))
        elif not op.has_graph:
            op = op._replace(nodes=range(0))
        is_checkpointed = any(file.endswith("torch/utils/checkpoint.py") for file, _ in files)
        is_reached = any(not computed.isdisjoint(op.nodes) for _, computed, _ in self._passes)
        return op._replace(is_recomputed=(op.is_recomputed or is_checkpointed) and is_reached)

    def of(self, op: NotedOp, tensor: NotedTensor) -> Gradients:
        # Inside an autograd function, only a parameter still tells whether it needs a gradient.
        if not (tensor.requires_grad or not (op.has_graph or tensor.is_parameter)):
            return Gradients(0)
        keys = op.nodes if tensor.key is None else (tensor.key,)
        computed = needless = 0
        for _, all_keys, needed in self._passes:
            if not all_keys.isdisjoint(op.nodes) and not all_keys.isdisjoint(keys):
                computed += 1
                needless += needed.isdisjoint(keys)
        return Gradients(computed, needless)

    def unseen_nodes(self, covered: set[int]) -> tuple[set[str], set[str]]:
        """The names of the functions, and of the products, that no noted op accounts for."""
        functions, products = set[str](), set[str]()
        for each, computed, _ in self._passes:
            functions.update(each.functions[n] for n in each.functions.keys() & computed - covered)
            products.update(each.products[n] for n in each.products.keys() & computed - covered)
        return functions, products
