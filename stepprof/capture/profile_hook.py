"""Shares a thread's profile function among stepprof's listeners, and yields it to the program."""

import inspect
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple

from stepprof.capture.ownership import is_ours

Listener = Callable[[FrameType, Any, Any], object]

TAKEN = "the program is running a Python profiler of its own"


class _Pair(NamedTuple):
    first: Listener
    second: Listener

    def __call__(self, frame: FrameType, event: str, callee: Any) -> None:
        self.first(frame, event, callee)
        self.second(frame, event, callee)


def add(listener: Listener) -> bool:
    """False if the program has a profile function on this thread."""
    current = sys.getprofile()
    if current is None:
        sys.setprofile(listener)
    elif hasattr(current, "__code__") and is_ours(current.__code__):
        sys.setprofile(listener if current == listener else _Pair(current, listener))
    else:
        return isinstance(current, _Pair) and listener in current
    return True


def remove(listener: Listener) -> bool:
    """False if it was no longer installed."""
    current = sys.getprofile()
    if isinstance(current, _Pair) and listener in current:
        sys.setprofile(current.second if current.first == listener else current.first)
    elif current == listener:
        sys.setprofile(None)
    else:
        return False
    return True


def drop_copied_locals() -> None:
    """Python 3.10 copies a frame's variables for each event, and the copy keeps tensors alive.

    It also writes the copy back when a listener or a debugger returns, so emptying it inside one
    of those would delete the variables.
    """
    if sys.version_info >= (3, 11) or sys.gettrace() is not None or sys.getprofile() is not None:
        return
    frames = []
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_code.co_varnames[1:3] == ("frame", "event"):  # This is a listener.
            return
        frames.append(frame)
        frame = frame.f_back
    for frame in frames:
        code = frame.f_code
        if code.co_flags & inspect.CO_OPTIMIZED and not is_ours(code):
            copy = frame.f_locals
            for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
                copy.pop(name, None)
    frames.clear()
