"""Shares a thread's profile function among stepprof's listeners, and yields it to the program."""

import sys
from collections.abc import Callable
from threading import get_ident
from types import FrameType
from typing import Any, NamedTuple

from stepprof.capture.patching.ownership import hide_frames, is_interruption, is_ours

Listener = Callable[[FrameType, Any, Any], object]

# Python 3.10 writes its copy of a frame's variables back when a listener returns. That would undo
# what a signal handler or another thread has meanwhile assigned with `nonlocal`. So the last thing
# that a listener does is to read `f_locals`, which refreshes the copy.
WRITES_LOCALS_BACK = sys.version_info < (3, 11)

TAKEN = "the program is running a Python profiler of its own"


class _Pair(NamedTuple):
    first: Listener
    second: Listener

    def __call__(self, frame: FrameType, event: str, callee: Any) -> None:
        try:
            self.first(frame, event, callee)
            self.second(frame, event, callee)
        finally:
            if WRITES_LOCALS_BACK:
                frame.f_locals  # noqa: B018


class _Rescue:
    """Raises again an interruption that a listener let into a finalizer, where Python drops it.

    A listener also runs for a generator that is being closed, and for each call in a `__del__`.
    A signal's handler can run at its first instruction, which no `try` covers.
    """

    def __init__(self) -> None:
        self._threads: set[int] = set()  # These have a listener.
        self._previous: Any = None

    def begin(self) -> None:
        self._threads.add(get_ident())
        # A hook that the program has put on top of ours may forward to it, so ours stays below.
        if self._previous is None:
            self._previous, sys.unraisablehook = sys.unraisablehook, self

    def end(self) -> None:
        self._threads.discard(get_ident())
        if not self._threads and sys.unraisablehook is self:
            sys.unraisablehook, self._previous = self._previous, None

    def __call__(self, dropped: Any) -> None:
        error = dropped.exc_value
        # Python takes a profile function away when it raises.
        listener_raised = get_ident() in self._threads and sys.getprofile() is None
        if not (listener_raised and error is not None and is_interruption(error)):
            (self._previous or sys.__unraisablehook__)(dropped)
            return

        def raise_again(frame: FrameType, event: str, callee: Any) -> None:
            if frame.f_code is not _Rescue.__call__.__code__:
                try:
                    raise error
                except BaseException:
                    hide_frames(error)
                    raise

        sys.setprofile(raise_again)


_rescue = _Rescue()


def add(listener: Listener) -> bool:
    """False if the program has a profile function on this thread."""
    current: Any = sys.getprofile()
    if current is None:
        _rescue.begin()
        sys.setprofile(listener)
    elif _is_our_function(current):
        both: Any = listener if current == listener else _Pair(current, listener)
        sys.setprofile(both)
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
        _rescue.end()
    else:
        if not (isinstance(current, _Pair) or _is_our_function(current)):  # None is left.
            _rescue.end()
        return False
    return True


def is_taken() -> bool:
    """Whether the program has a profile function on this thread."""
    current = sys.getprofile()
    return not (current is None or isinstance(current, _Pair) or _is_our_function(current))


def _is_our_function(function: Any) -> bool:
    return hasattr(function, "__code__") and is_ours(function.__code__)
