"""Keeps stepprof's calls of the device's driver from spoiling a graph or adding to a crash."""

import ctypes
import functools
import re
import sys
import time
from _thread import get_ident
from collections.abc import Callable
from typing import Any, TypeVar

from stepprof.capture.core.journal import Journal
from stepprof.capture.patching.ownership import is_interruption

MAX_WAIT_S, POLL_S = 5.0, 0.0002
MAX_ERROR_CHARACTERS = 200
_RELAXED_MODE = 2  # This is cudaStreamCaptureModeRelaxed.
_DRIVER_ERROR = re.compile(r"(CUDA|HIP|XPU)( driver)? error: .*")

Result = TypeVar("Result")


class DriverAccess:
    """While any thread captures a graph, on any device, a query or a sync would spoil it."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self.captures: set[int] = set()  # The ids of the graphs that are being captured.
        self.has_failed = False
        self._asking_thread: int | None = None

    def begin_capture(self, graph: int) -> None:
        """Returns once no other thread of ours is in the middle of `ask`."""
        self.captures.add(graph)
        deadline = time.monotonic() + MAX_WAIT_S
        while self._asking_thread not in (None, get_ident()) and time.monotonic() < deadline:
            time.sleep(POLL_S)

    def end_capture(self, graph: int) -> None:
        self.captures.discard(graph)

    def ask(self, question: Callable[[], Result]) -> Result | None:
        """Run code that queries the device or waits for it. None if that is not possible now."""
        try:
            # Each side announces itself before it looks for the other, so one of them gives way.
            self._asking_thread = get_ident()
            return None if self.captures or self.has_failed else question()
        except RuntimeError as error:
            if not self.note_if_failure(error):
                raise
            return None
        finally:
            self._asking_thread = None

    def note_if_failure(self, error: Exception) -> bool:
        """After a kernel has failed, every call gives its error. The program will get it too."""
        found = None if is_interruption(error) else _DRIVER_ERROR.match(str(error))
        if found is not None and not self.has_failed:
            self.has_failed = True
            words = found[0][:MAX_ERROR_CHARACTERS]
            self._journal.event("device_error", time.perf_counter(), 0.0, None, words)
        return found is not None


def in_relaxed_mode(question: Callable[[], object]) -> None:
    """This mode exempts the thread from the rules of captures that we did not see begin.

    Those are another library's, and one that was under way when the recording started. Setting it
    starts a context on the current device, which must therefore be one that the program uses.
    """
    exchange, mode = _find_mode_exchange(), (ctypes.c_int * 1)(_RELAXED_MODE)
    try:
        exchange(mode)
        question()
    finally:
        if mode[0] != _RELAXED_MODE:
            exchange(mode)


@functools.cache
def _find_mode_exchange() -> Callable[[Any], object]:
    """PyTorch loads the runtime with global symbols, unless it is linked statically."""
    process = ctypes.PyDLL(None) if sys.platform == "linux" else None
    names = (f"{runtime}ThreadExchangeStreamCaptureMode" for runtime in ("cuda", "hip"))
    found = (getattr(process, name) for name in names if hasattr(process, name))
    return next(found, lambda mode: None)
