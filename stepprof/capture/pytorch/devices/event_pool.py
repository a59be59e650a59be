"""The process's timing events, which are reused and never freed.

From PyTorch 2.12 an event's destructor asks the driver for the current device, and catches no
error. In a forked child, or after a kernel has failed, freeing one would abort the process.
"""

import ctypes
from collections import defaultdict
from typing import Any

import torch

from stepprof.capture.core.device import MAX_UNREAD_EVENTS

# A clock holds its unread events and the last one that it read. An interruption may lose a few.
MAX_EVENTS = MAX_UNREAD_EVENTS + 64

_pools: dict[tuple[str, int], list[Any]] = defaultdict(list)


class EventLease:
    """Hands out each of one device's events once. A new lease starts again with the first.

    That is safe because a process runs one clock at a time, and a stopped clock reads no event.
    """

    def __init__(self, kind: str, index: int) -> None:
        self._kind, self._index = kind, index
        self._pool, self._taken = _pools[kind, index], 0

    def take(self) -> Any:
        """None when the pool is at its bound, and all of it has been handed out."""
        if self._taken == len(self._pool):
            if self._taken >= MAX_EVENTS:
                return None
            self._pool.append(_immortal(self._new_event()))
        self._taken += 1
        return self._pool[self._taken - 1]

    def _new_event(self) -> Any:
        if self._kind == "cuda":
            return torch.cuda.Event(enable_timing=True)  # type: ignore[no-untyped-call]
        return torch.Event(f"{self._kind}:{self._index}", enable_timing=True)


def _immortal(event: Any) -> Any:
    """An interpreter that ends frees what modules hold, but not a reference that nobody owns."""
    _add_reference(ctypes.py_object(event))
    return event


# Indexing gives a function object of our own, whose argument types the program cannot change.
_add_reference = ctypes.pythonapi["Py_IncRef"]
