"""The exception that stops a program, and the exit status that is to come of it."""

import os
import sys
import threading
from collections.abc import Callable
from types import TracebackType
from typing import Any

from stepprof.capture.control.stopping import board
from stepprof.capture.control.stopping.board import Board
from stepprof.capture.guard.rebinding import as_method, replace_everywhere
from stepprof.capture.patching.patches import Patches


class EnoughSteps(SystemExit):
    """It leaves the loop as `sys.exit(0)` would, so the program's own clean-up runs."""


def is_handling_stop() -> bool:
    error = sys.exc_info()[1]
    while error is not None and not isinstance(error, EnoughSteps):
        error = error.__context__
    return error is not None


class Exits:
    """A failure that we caused becomes a success, or torchrun would kill the other ranks."""

    def __init__(self, notes: Board, is_our_doing: Callable[[BaseException | None], bool]) -> None:
        self._notes, self._is_our_doing = notes, is_our_doing
        self._patches = Patches()

    def watch_own(self, before_hard_exit: Callable[[], None]) -> None:
        def hard_exit(original: Any, status: int) -> None:
            try:
                self._notes.post(board.INTENT, os.getpid(), status)
                before_hard_exit()
            finally:
                original(status)

        self._patches.set(sys, "excepthook", as_method(sys.excepthook, self._crash))
        hook = as_method(threading.excepthook, self._thread_crash)
        self._patches.set(threading, "excepthook", hook)
        replace_everywhere({sys.exit: self._exit, os._exit: hard_exit})
        # A child of `multiprocessing` has its error printed with this, and not by the hook.
        if "multiprocessing.process" in sys.modules:
            self._watch_child_crash()

    def watch_pool(self, on_failure: Callable[[BaseException], None]) -> None:
        """A pool keeps the error of this thread's clean-up for a caller that we make leave."""
        future = getattr(sys.modules.get("concurrent.futures._base"), "Future", None)
        thread = threading.get_ident()

        def set_exception(original: Any, result: Any, exception: BaseException) -> None:
            is_new = not isinstance(exception, EnoughSteps) and not self._is_our_doing(exception)
            if is_new and threading.get_ident() == thread:
                on_failure(exception)
            original(result, exception)

        if future is not None:
            handler = as_method(future.set_exception, set_exception)
            self._patches.set(future, "set_exception", handler)

    def watch_children(self) -> None:
        """These are looked up after a wait has returned, so they serve one that has begun."""
        popen = getattr(sys.modules.get("subprocess"), "Popen", None)
        if popen is not None and hasattr(popen, "_handle_exitstatus"):
            handler = as_method(popen._handle_exitstatus, self._subprocess_ended)
            self._patches.set(popen, "_handle_exitstatus", handler)
        if "multiprocessing.popen_fork" in sys.modules:
            replace_everywhere({os.waitstatus_to_exitcode: self._process_ended})

    def _crash(
        self, original: Any, kind: type, error: BaseException, traceback: TracebackType | None
    ) -> None:
        if self._is_our_doing(error):
            self._notes.post(board.CUT_SHORT, os.getpid(), f"{kind.__name__}: {error}")
            raise SystemExit(0)
        self._notes.post(board.INTENT, os.getpid(), 1)
        original(kind, error, traceback)

    def _thread_crash(self, original: Any, crash: Any) -> None:
        """Python keeps quiet about `SystemExit` itself, but not about a subclass."""
        if not (isinstance(crash.exc_value, EnoughSteps) or self._is_our_doing(crash.exc_value)):
            original(crash)

    def _watch_child_crash(self) -> None:
        def print_error(original: Any, *args: Any, **kwargs: Any) -> None:
            if self._is_our_doing(sys.exc_info()[1]):
                self._notes.post(board.EXCUSED, os.getpid())
            original(*args, **kwargs)

        printer = sys.modules.get("traceback")
        if printer is not None and hasattr(printer, "print_exc"):
            self._patches.set(printer, "print_exc", as_method(printer.print_exc, print_error))

    def _exit(self, original: Any, status: object = None) -> None:
        if self._is_our_doing(sys.exc_info()[1]):
            status = 0
        self._notes.post(board.INTENT, os.getpid(), _number_of(status))
        original(status)

    def _subprocess_ended(self, original: Any, process: Any, *args: Any, **kwargs: Any) -> None:
        original(process, *args, **kwargs)
        process.returncode = self._child_ended(process.pid, process.returncode)

    def _process_ended(self, original: Any, status: int) -> int:
        caller = sys._getframe(2)
        if caller.f_globals.get("__name__") != "multiprocessing.popen_fork":
            return int(original(status))
        return self._child_ended(caller.f_locals["pid"], original(status))

    def _child_ended(self, pid: int, status: int) -> int:
        if self._notes.has(board.EXCUSED, pid):
            return 0
        self._notes.post(board.STATUS, pid, status)
        return status


def _number_of(status: object) -> int:
    if status is None:
        return 0
    return status & 0xFF if isinstance(status, int) else 1
