"""What the core asks of a framework. A framework's adapter also tells the recorder of its calls."""

import math
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

from stepprof.capture.core.device import Device, Tally
from stepprof.capture.core.inspection.stopwatch import Edges, Stopwatch


class Adapter:
    """The defaults are those of a program that has called no framework yet."""

    name = ""
    has_own_queue = False  # The framework queues work for threads of its own.
    module_class: type = type(None)
    call_entry: CodeType | None = None  # The framework's frame between a caller and our wrapper.

    def ranks(self) -> tuple[int, int] | None:
        """This process's rank and the world size, if the framework knows them."""
        return None

    def in_loader_worker(self) -> bool:
        return False

    def has_optimizer(self) -> bool:
        """Whether there is one whose updates we can expect to see."""
        return False

    def find_device(self) -> Device | None:
        """The accelerator, once the program itself has started it."""
        return None

    def settings(self) -> dict[str, Any]:
        return {}

    def compile_count(self) -> int:
        return 0

    def queue_busy_s(self) -> float:
        """How long the framework's own queue has had work so far, if it has one."""
        return math.nan

    def drain_own_queue(self) -> None:
        """Wait for that queue. Only the sync-each-step mode calls it."""

    def end_abandoned_update(self, innermost: FrameType | None) -> None:
        """End the update's span if an interruption has kept us from hearing of its end."""

    def next_graph_node(self) -> int:
        """The number that autograd will give the next node on this thread."""
        return 0

    def split_backward(
        self, watch: Stopwatch, roots: Any, edges: Edges, unowned: Tally | None, hooked: Edges
    ) -> Callable[[], None]:
        """Have the watch follow a backward pass that is about to run. Call the result after it."""
        return lambda: None

    def is_in_backward(self) -> bool:
        """Whether this thread is running a backward pass."""
        return False
