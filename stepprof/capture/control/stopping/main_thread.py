"""Makes the main thread leave when the training that was stopped ran on another."""

import ctypes
import signal
import threading
import time
from collections.abc import Callable
from types import FrameType

from stepprof.capture.control.stopping import process_tree
from stepprof.capture.control.stopping.exits import EnoughSteps
from stepprof.capture.control.stopping.thread_activity import UNKNOWN, activity_of, standard_name
from stepprof.capture.core.stacks.thread_stacks import (
    RawStack,
    read_own_stack,
    read_stack,
    why_unsafe,
)
from stepprof.capture.core.threads import collector_pause
from stepprof.capture.core.threads.hidden_thread import HiddenThread

POLL_S = 0.01
ANSWER_S = 0.2
BLOCKED_S = 2.0  # A thread that waits for so long may be waiting for the other one.


def is_exiting(frame: FrameType | None) -> bool:
    """Whether the main thread, which is at `frame`, is past the program's last line."""
    return _is_in_shutdown(read_own_stack(frame)) or not threading.main_thread().is_alive()


def _is_in_shutdown(stack: RawStack) -> bool:
    return ("threading.py", "_shutdown") in ((standard_name(c), c.co_name) for c, _, _ in stack)


def _stack_if_safe(thread: int) -> RawStack:
    return () if why_unsafe() else read_stack(thread)


class MainThreadExit:
    """The training thread makes it, just before it raises."""

    def __init__(self, exit_here: Callable[[], None]) -> None:
        self._training_thread = threading.get_ident()
        self._exit_here = exit_here
        self._is_taken = threading.Event()
        self._failures: list[BaseException] = []

    def fail_with(self, error: BaseException) -> None:
        self._failures.append(error)

    def request(self, by_signal: bool) -> None:
        """A signal also breaks into a wait, but the program may have taken it for its own use."""
        main = threading.main_thread().ident or 0
        if not threading.main_thread().is_alive() or _is_in_shutdown(_stack_if_safe(main)):
            return
        if by_signal and process_tree.NOTICE is not None:
            signal.pthread_kill(main, process_tree.NOTICE)
            self._is_taken.wait(ANSWER_S)
        else:
            plant = ctypes.pythonapi.PyThreadState_SetAsyncExc
            plant(ctypes.c_ulong(main), ctypes.py_object(EnoughSteps))
        HiddenThread(self._exit_if_main_is_stuck).start()

    def take(self, frame: FrameType | None) -> None:
        """The main thread calls it. Its clean-up comes second, as it would after a join."""
        if self._is_taken.is_set():
            return
        self._is_taken.set()
        if not is_exiting(frame):
            self.wait_for_clean_up()
            raise self._failures.pop() if self._failures else EnoughSteps(0)

    def wait_for_clean_up(self) -> None:
        """Until the training thread has ended, has gone back to its pool, or is stuck."""
        moved_at = time.monotonic()
        while threading.get_ident() != self._training_thread:
            activity = activity_of(self._training_thread)
            if activity is None or activity.is_outside_program:
                return
            if not activity.is_blocked:
                moved_at = time.monotonic()
            elif time.monotonic() - moved_at > BLOCKED_S:
                return
            collector_pause.rest(time.sleep, POLL_S)

    def _exit_if_main_is_stuck(self) -> None:
        self.wait_for_clean_up()
        main = threading.main_thread().ident or 0
        before = activity_of(main)
        if not self._is_taken.is_set():
            collector_pause.rest(time.sleep, BLOCKED_S)
        if self._is_taken.is_set():
            return
        after = activity_of(main)
        if before and after and before is not UNKNOWN and before.position == after.position:
            self._exit_here()
