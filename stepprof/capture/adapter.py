"""What the recorder needs from a framework. An adapter also calls the recorder's hooks."""

import math
from collections.abc import Callable
from types import CodeType
from typing import Any, Protocol

from stepprof.capture.op_collector import OpCollector


class Device(Protocol):
    name: str
    kind: str  # such as cuda
    has_one_queue: bool  # If not, a sync may leave work in another.

    def record(self, spare: Any) -> Any:
        """An event recorded on the stream in use, reusing `spare`; None if none may be now."""

    def ask(self, question: Callable[[], object]) -> bool:
        """Run code that reads events. False during a graph's capture, and after a failure."""

    def is_followed(self, stream: Any) -> bool:
        """Whether the last event went to this stream. None stands for the one in use."""

    def synchronize(self) -> None: ...

    def allocator_counters(self) -> tuple[float, ...] | None:
        """The `allocator` table's columns."""

    def clocks(self) -> tuple[float, float] | None:
        """The `clocks` table's columns. Called on the sampler's thread."""

    def set_capture(self, on: bool) -> None:
        """Start or stop an attached Nsight Systems."""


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

    def note_stall(self, now: float, seconds: float) -> None:
        """Called on the sampler's thread for each sample of an overdue step."""

    def synchronize(self) -> None:
        """Wait for this process's queued work. Only the sync-each-step mode calls it."""

    def next_graph_node(self) -> int:
        """The number that autograd will give the next node on this thread."""
        return 0

    def is_in_backward(self) -> bool:
        """Whether this thread is running a backward pass."""
        return False

    def filled_share(self, batch: Any) -> float | None:
        """The share of a batch's tokens that are not padding, if that can be told."""
        return None

    def start_trace(self, collector: OpCollector) -> bool:
        """False if ops cannot be traced now."""
        return False

    def stop_trace(self) -> None:
        """Follows each start that succeeded, once or more."""
