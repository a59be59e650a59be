"""Tells whose part of the graph a backward pass is working on, with as few hooks as can be.

Autograd numbers its nodes as the forward pass makes them, and runs the highest number first. So
the numbers at which the forward pass changed hands show where the backward pass does.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from stepprof.capture.core.device import Tally
from stepprof.capture.core.inspection.stopwatch import Edges, Stopwatch
from stepprof.capture.core.threads.collector_room import make_room
from stepprof.capture.patching import torch_internals as internals
from stepprof.capture.patching.observer import Observer
from stepprof.capture.patching.ownership import ignoring
from stepprof.capture.pytorch.tensors import tensors_in

MAX_NODES = 100_000
# A hook has at most so many objects at a time, and keeps its event and that event's record.
HOOK_ALLOCATIONS, KEPT_BY_EACH_HOOK = 64, 2


def split_backward(
    observer: Observer,
    watch: Stopwatch,
    roots: Any,
    edges: Edges,
    unowned: Tally | None,
    hooked: Edges,
) -> Callable[[], None]:
    """Call it just before the pass, and call what it returns afterwards.

    `hooked` has the ends of the modules whose forward hooks may have put hooks on their outputs.
    """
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
        with ignoring(Exception), internals.without_function_modes():
            firsts, newest, owner = (
                [first for first, _ in edges],
                internals.next_graph_node(),
                unowned,
            )
            numbered = ((internals.number_of_node(node), node) for node in graph_nodes(roots))
            # A node outside this range accumulates a leaf's gradient, or is of another thread.
            nodes = {number: node for number, node in numbered if firsts[0] <= number < newest}
            ends, later = [end for end, _ in hooked], None
            for number in sorted(nodes, reverse=True):
                # A tensor's hooks run before any hook of its node, so the clock must change hands
                # as the node before that one ends.
                if (
                    later is not None
                    and (at := bisect_right(ends, later))
                    and ends[at - 1] > number
                ):
                    owner = hooked[at - 1][1]
                    handles.append(nodes[later].register_hook(hook(owner)))
                later = number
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
    return bool(internals.running_graph_task() != -1)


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
    return not (internals.is_autograd_compiled() or internals.is_in_functorch())
