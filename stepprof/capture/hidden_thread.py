"""A thread that takes none of the program's signals and that `threading` does not list."""

import os
import signal
import threading
from _thread import allocate_lock, get_ident, start_new_thread
from collections.abc import Callable

native_ids: set[int] = set()  # of the hidden threads that are running


class HiddenThread:
    def __init__(self, run: Callable[[], None]) -> None:
        self._run = run
        self._running = allocate_lock()
        self._ident: int | None = None
        self._process = os.getpid()

    def start(self) -> None:
        started = allocate_lock()
        started.acquire()
        _start_without_signals(lambda: self._main(started.release))
        started.acquire()

    def join(self, timeout: float) -> None:
        """Returns at once on the thread itself, and in a forked child, which lacks the thread."""
        can_end = get_ident() != self._ident and os.getpid() == self._process
        if can_end and self._running.acquire(timeout=timeout):
            self._running.release()

    def stay_unlisted(self) -> None:
        """The program's code may run on this thread, in a finalizer or in its own `sys.stderr`.

        If that asks for the current thread, as logging does, `threading` lists it from then on.
        """
        getattr(threading, "_active", {}).pop(self._ident, None)

    def _main(self, report_start: Callable[[], None]) -> None:
        with self._running:
            self._ident, native_id = get_ident(), threading.get_native_id()
            native_ids.add(native_id)
            report_start()
            try:
                self._run()
            finally:
                self.stay_unlisted()
                native_ids.discard(native_id)
                self._ident = None  # the system gives it to a later thread


def _start_without_signals(run: Callable[[], None]) -> None:
    """A thread inherits its mask. If it set its own, a signal could reach it before that."""
    if not hasattr(signal, "pthread_sigmask"):  # Windows
        start_new_thread(run, ())
        return
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        start_new_thread(run, ())
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
