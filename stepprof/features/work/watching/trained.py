"""Tells which parameters get gradients that nothing uses. It keeps only their ids."""

import re
from typing import Any

from stepprof.capture.core.events import stop_listening
from stepprof.capture.core.instrument import Core
from stepprof.capture.patching import torch_internals as internals
from stepprof.capture.patching.ownership import ignoring
from stepprof.capture.pytorch.backward_split import graph_nodes
from stepprof.capture.pytorch.tensors import is_plain, tensors_in
from stepprof.features.work.watching.gradients import BackwardPass
from stepprof.steps.calls import UPDATE

MAX_HELD = 200_000
MAX_COPIES_SHARE = 0.5
# Clipping, clearing and checking a gradient make no use of it.
_UPKEEP = re.compile(r"norm|mul_$|div_$|zero_|clamp|unscale|detach|isnan|isinf|isfinite|^c10d")


class TrainedParameters:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._held: dict[int, int] = {}  # The size of each one that an optimizer holds, by its key.
        self._owners: dict[int, int] = {}  # The key of each gradient's parameter, by its address.
        self._read: set[int] = set()  # The program's own ops have read their gradients.
        self._accused: set[int] = set()
        core.events.updated.append(self.note_optimizer)
        core.events.finish.append(self._confirm)

    def note_optimizer(self, optimizer: Any) -> None:
        if len(self._held) > MAX_HELD:
            self._held.clear()
        with ignoring(Exception), internals.without_function_modes():
            for group in optimizer.param_groups:
                for each in group["params"]:
                    if -id(each) not in self._held:
                        self._held[-id(each)] = each.numel() if each.requires_grad else 0

    def note_gradients(self, roots: Any) -> None:
        """Call it after a backward pass."""
        for node in graph_nodes(roots):
            leaf = node.variable if type(node).__name__ == "AccumulateGrad" else None
            if leaf is not None and -id(leaf) not in self._held and leaf.grad is not None:
                self._owners[_address(leaf.grad)] = -id(leaf)
        self._owners.pop(0, None)

    def note_op(self, name: str, arguments: Any) -> None:
        """A program may update some parameters by hand."""
        if self._owners and not _UPKEEP.search(name):
            addresses = map(_address, tensors_in(arguments))
            self._read.update(self._owners[each] for each in addresses if each in self._owners)

    def may_leave_some_out(self, backward: BackwardPass) -> bool:
        return not backward.asked and not backward.parameters.keys() <= self._held.keys()

    def find_unused(self, passes: list[BackwardPass], world_size: int) -> dict[int, int]:
        """The sizes of the unused ones, by their keys. There are none where that is in doubt."""
        reached = {k: n for each in passes if not each.asked for k, n in each.parameters.items()}
        used = self._held.keys() | self._read
        self._owners, self._read = {}, set()
        unused = {key: size for key, size in reached.items() if key not in used}
        # Master weights and shards are held in place of the parameters that get the gradients.
        in_graph = set[int]().union(*(each.computed for each in passes))
        copies = world_size * sum(size for key, size in self._held.items() if key not in in_graph)
        if len(unused) == len(reached) or copies > MAX_COPIES_SHARE * sum(unused.values()):
            return {}
        if unused:
            self._accused.update(unused)
            stop_listening(self._core.events.review, self._confirm)
            self._core.events.review.append(self._confirm)
            self._confirm()
        return unused

    def _confirm(self, _: float = 0.0) -> None:
        """An optimizer that seldom steps may yet turn out to hold them."""
        if self._accused:
            # An update's owner is the id of its optimizer's first parameter.
            are_all_seen = all(-owner in self._held for owner in self._core.calls.owners(UPDATE))
            is_sure = are_all_seen and self._accused.isdisjoint(self._held)
            self._core.journal.facts(has_unused_gradients=is_sure)


def _address(tensor: Any) -> int:
    is_dense = is_plain(tensor) and not (tensor.is_sparse or tensor.is_sparse_csr)
    return int(tensor.data_ptr()) if is_dense else 0
