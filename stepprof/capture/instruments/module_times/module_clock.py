"""Times each module's forward and backward passes in one step."""

from collections import defaultdict
from collections.abc import Iterator
from threading import get_ident
from typing import Any

from stepprof.capture.core.adapter import Adapter
from stepprof.capture.core.device import Tally
from stepprof.capture.core.events import Ending
from stepprof.capture.core.inspection.module_names import ModuleCall, ModuleName
from stepprof.capture.core.inspection.stopwatch import Edges, Stopwatch

MAX_SWITCHES = 6000
# All passes together, with the part of backward that is no module's.
WHOLE = ModuleName("", "", "")


class Node:
    """A module under one chain of callers. Its tallies leave out the modules that it calls."""

    __slots__ = ("backward", "calls", "children", "depth", "forward", "name", "parent")

    def __init__(self, name: ModuleName, parent: "Node | None") -> None:
        self.name, self.parent = name, parent
        self.depth: int = parent.depth + 1 if parent is not None else 0
        self.children: dict[int, Node] = {}
        self.calls, self.forward, self.backward = 0, Tally(), Tally()


# What `leave` needs: the node and tally that ran, and whether the module is compiled and hooked.
Visit = tuple[Node, Tally | None, bool, bool]


class ModuleClock:
    def __init__(self, adapter: Adapter, watch: Stopwatch, max_depth: int) -> None:
        self.watch, self._adapter, self._max_depth = watch, adapter, max_depth
        self.whole = self._running = Node(WHOLE, None)
        self.backward_depth = 0  # Checkpointing runs backward passes inside the program's.
        self.edges: dict[int, Edges] = defaultdict(list)  # By thread.
        self._hooked: dict[int, Edges] = defaultdict(list)  # Where modules with hooks ended.
        self.deepest = 0
        self._nodes: list[Node] = []
        self._last_node_of: dict[int, Node] = {}
        self._is_in_compiled = False

    @property
    def is_overrun(self) -> bool:
        return self.watch.switches > MAX_SWITCHES

    def enter(self, call: ModuleCall) -> Visit | None:
        if self._is_in_compiled or self.is_overrun:
            return None
        watch, caller, module = self.watch, self._running, call.module
        watch.stop()
        # Checkpointing runs a module again in backward, from wherever its result is needed.
        is_rerun = bool(self.backward_depth)
        node = self._last_node_of.get(id(module)) if is_rerun else self._node_of(call)
        if node is None:
            watch.start(watch.tally)
            return None
        self._is_in_compiled = is_compiled = _is_compiled(module)
        has_hooks = bool(vars(module).get("_forward_hooks"))
        visit, self._running = (caller, watch.tally, is_compiled, has_hooks), node
        node.calls += not self.backward_depth
        self.edges[get_ident()].append((self._adapter.next_graph_node(), node.backward))
        watch.start(node.backward if self.backward_depth else node.forward)
        return visit

    def leave(self, visit: Visit) -> None:
        self.watch.stop()
        node, (self._running, tally, was_compiled, has_hooks) = self._running, visit
        self._is_in_compiled &= not was_compiled
        end = self._adapter.next_graph_node()
        self.edges[get_ident()].append((end, self._running.backward))
        if has_hooks:
            self._hooked[get_ident()].append((end, node.backward))
        self.watch.start(tally)

    def enter_backward(self, roots: Any, is_on_training_thread: bool) -> Ending | None:
        is_nested = self.backward_depth and self._adapter.is_in_backward()
        if self.is_overrun or not (is_nested or is_on_training_thread):
            return None
        edges, unowned = self.edges[get_ident()], self.watch.tally or self.whole.backward
        hooked = self._hooked[get_ident()]
        end_split = self._adapter.split_backward(self.watch, roots, edges, unowned, hooked)
        self.backward_depth += 1

        def leave() -> None:
            self.backward_depth -= 1
            end_split()

        return leave

    def totals(self) -> Iterator[tuple[ModuleName, int, Tally, Tally]]:
        """Each module's calls, forward and backward, with those of the modules that it called."""
        sums: dict[ModuleName, Node] = {}
        for node in (self.whole, *self._nodes):
            sums.setdefault(node.name, Node(node.name, None)).calls += node.calls
            for name in {each.name for each in _with_callers(node)}:
                sums[name].forward.add(node.forward)
                sums[name].backward.add(node.backward)
        return ((name, each.calls, each.forward, each.backward) for name, each in sums.items())

    def _node_of(self, call: ModuleCall) -> Node | None:
        caller, module = self._running, call.module
        node = caller.children.get(id(module))
        if node is None or node.name.type != type(module).__name__:
            if caller.depth >= self._max_depth:
                return None
            node = caller.children[id(module)] = Node(call.name, caller)
            self._nodes.append(node)
            self.deepest = max(self.deepest, node.depth)
        self._last_node_of[id(module)] = node
        return node


def _with_callers(node: Node | None) -> Iterator[Node]:
    while node is not None:
        yield node
        node = node.parent


def _is_compiled(module: Any) -> bool:
    """The children that still run after a break in the graph would be only a part of its time."""
    fields = vars(module)
    return "_orig_mod" in fields.get("_modules", ()) or bool(fields.get("_compiled_call_impl"))
