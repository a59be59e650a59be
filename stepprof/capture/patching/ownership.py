"""Tells stepprof's frames and faults from the program's."""

import os
import signal
import sys
from collections.abc import Iterator
from types import CodeType, FrameType, TracebackType

PACKAGE_FOLDER = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep
STAND_IN_NAME = "<stepprof>"  # The name of our frames that carry the program's file and line.


def is_ours(code: CodeType) -> bool:
    return code.co_name == STAND_IN_NAME or code.co_filename.startswith(PACKAGE_FOLDER)


def hide_frames(error: BaseException) -> None:
    """Keep our wrappers out of the program's traceback. Follow it with a bare `raise`."""
    entry = error.__traceback__
    while entry is not None and is_ours(entry.tb_frame.f_code):
        entry = entry.tb_next
    error.__traceback__ = entry


def is_running(frame_id: int, code: CodeType, innermost: FrameType | None) -> bool:
    """Whether the frame with this id is on the stack. Keeping the frame would keep its tensors."""
    while innermost is not None and not (id(innermost) == frame_id and innermost.f_code is code):
        innermost = innermost.f_back
    return innermost is not None


def is_interruption(error: BaseException) -> bool:
    """Whether the program raised this from outside the code that was running.

    Python runs a signal handler between any two instructions, ours included, so its exception
    surfaces in our code. It can be of any class: a timeout raises a kind of OSError.
    """
    if not isinstance(error, Exception):
        return True
    frames = list(_frames(error.__traceback__))
    handlers = _signal_handlers()
    for caller, frame in zip([None, *frames], frames, strict=False):
        if not is_ours(frame.f_code) and (frame.f_code in handlers or _was_given(frame, caller)):
            return True
    # Another thread can plant an exception too, as libraries for timeouts do. It has no frame.
    package = type(error).__module__.partition(".")[0]
    known = package in sys.stdlib_module_names or package in ("torch", "oneflow", "stepprof")
    return not known and bool(frames) and is_ours(frames[-1].f_code)


class ignoring:
    """Like `contextlib.suppress`, but the program's interruptions pass."""

    def __init__(self, *kinds: type[Exception]) -> None:
        self._kinds = kinds

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        return isinstance(error, self._kinds) and not is_interruption(error)


def _frames(entry: TracebackType | None) -> Iterator[FrameType]:
    while entry is not None:
        yield entry.tb_frame
        entry = entry.tb_next


def _signal_handlers() -> set[CodeType | None]:
    codes = set()
    for number in signal.valid_signals():
        handler = signal.getsignal(number)
        if callable(handler):
            function = getattr(handler, "func", handler)  # It may be a `functools.partial`.
            codes.add(getattr(function, "__code__", None))
            codes.add(getattr(type(function).__call__, "__code__", None))
    return codes


def _was_given(frame: FrameType, caller: FrameType | None) -> bool:
    """A handler may have removed itself, but it is always passed the frame that it interrupts."""
    values = list(frame.f_locals.values())
    values += [item for value in values if type(value) is tuple for item in value]
    return any(type(value) is FrameType and value in (caller, frame.f_back) for value in values)
