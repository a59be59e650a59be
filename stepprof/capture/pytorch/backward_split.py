"""Tells whose part of the graph a backward pass is working on, with as few hooks as can be.

Autograd numbers its nodes as the forward pass makes them, and runs the highest number first. So
the numbers at which the forward pass changed hands show where the backward pass does.
"""

import sys
from bisect import bisect_right
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch

from stepprof.capture.collector_room import make_room
from stepprof.capture.device_clock import Tally
from stepprof.capture.importlib_bootstrap_style import Observer
from stepprof.capture.module_clock import Edges
from stepprof.capture.ownership import ignoring
from stepprof.capture.pytorch.placement import tensors_in
from stepprof.capture.stopwatch import Stopwatch

MAX_NODES = 100_000
# A hook has at most so many objects at a time, and keeps its event and that event's record.
HOOK_ALLOCATIONS, KEPT_BY_EACH_HOOK = 64, 2
next_graph_node: Callable[[], int] = torch._C._autograd._get_sequence_nr


def split_backward(
    observer: Observer, watch: Stopwatch, roots: Any, edges: Edges, unowned: Tally | None
) -> Callable[[], None]:
    """Call it just before the pass, and call what it returns afterwards."""
    watch.stop()
    handles: list[Any] = []
    outer = watch.tally

    def switch_to(tally: Tally | None, *_: object) -> None:
        watch.stop()
        watch.start(tally)

    def hook(tally: Tally | None) -> Any:
        return observer.around(partial(switch_to, tally))(_leave_gradients_alone)

    def end() -> None:
        watch.stop()
        while handles:  # The program may keep the graph for another pass.
            handles.pop().remove()
        give_back_room()
        watch.start(outer)

    if edges and _runs_plain_hooks():
        with ignoring(Exception), torch._C.DisableTorchFunction():
            firsts, newest, owner = [first for first, _ in edges], next_graph_node(), unowned
            numbered = ((node._sequence_nr(), node) for node in graph_nodes(roots))
            # A node outside this range accumulates a leaf's gradient, or is of another thread.
            nodes = {number: node for number, node in numbered if firsts[0] <= number < newest}
            for number in sorted(nodes, reverse=True):
                if (tally := edges[bisect_right(firsts, number) - 1][1]) is not owner:
                    handles.append(nodes[number].register_prehook(hook(tally)))
                    owner = tally
            if nodes:  # What follows the last node, such as the wait for other ranks, is nobody's.
                handles.append(nodes[min(nodes)].register_hook(hook(unowned)))
            del nodes
    # A device's backward pass runs the hooks on a thread of PyTorch's.
    allocations = HOOK_ALLOCATIONS + KEPT_BY_EACH_HOOK * len(handles)
    give_back_room = make_room(allocations if watch.is_on_device else 0)
    watch.start(unowned)
    return end


def is_in_backward() -> bool:
    return bool(torch._C._current_graph_task_id() != -1)


def graph_nodes(roots: Any) -> Iterator[Any]:
    waiting, seen = [each.grad_fn for each in tensors_in((roots,))], {None}
    while waiting and len(seen) < MAX_NODES:
        node = waiting.pop()
        if node not in seen:
            seen.add(node)
            waiting += [following for following, _ in node.next_functions]
            yield node


def _leave_gradients_alone(*_: object) -> None:
    """A hook that returns None changes nothing."""


def _runs_plain_hooks() -> bool:
    """Compiled autograd would compile our hooks, and `torch.func` would transform them."""
    compiler = sys.modules.get("torch._dynamo.compiled_autograd")
    is_compiled = getattr(compiler, "compiled_autograd_enabled", False)
    return not (is_compiled or torch._C._are_functorch_transforms_active())
