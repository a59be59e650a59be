"""A thread that `threading` does not list, and that takes no signal and collects no garbage.

It must block through `collector_pause.rest`, or the program's garbage waits for it.
"""

import contextlib
import os
import signal
import threading
from _thread import allocate_lock, get_ident, start_new_thread
from collections.abc import Callable, Iterable, Iterator

from stepprof.capture.core.threads import collector_pause

# These are the system's and Python's ids of the hidden threads that are running.
native_ids: set[int] = set()
idents: set[int] = set()


class HiddenThread:
    def __init__(self, run: Callable[[], None]) -> None:
        self._run = run
        self._running = allocate_lock()
        self._ident: int | None = None
        self._process = os.getpid()
        self.has_started = False
        self._starters_mask: Iterable[int] = ()

    def start(self) -> None:
        started = allocate_lock()
        started.acquire()
        collector_pause.begin(id(self))  # It covers the new thread until that can see to it.
        try:
            # A thread inherits its mask. If it set its own, a signal could reach it before that.
            with _signal_mask(signal.valid_signals()) as self._starters_mask:
                self.has_started = True
                start_new_thread(self._main, (started.release,))
            started.acquire()
        finally:
            collector_pause.end(id(self))

    def join(self, timeout: float) -> bool:
        """False if it still runs. It does not wait on the thread itself, or in a forked child."""
        if get_ident() == self._ident or os.getpid() != self._process:
            return True
        has_ended = collector_pause.rest(self._running.acquire, True, timeout)
        if has_ended:
            self._running.release()
        return has_ended

    @contextlib.contextmanager
    def as_an_ordinary_thread(self) -> Iterator[None]:
        """For the program's own callback, since a process that it starts inherits the mask."""
        try:
            with _signal_mask(self._starters_mask):
                yield
        finally:
            self.stay_unlisted()

    def stay_unlisted(self) -> None:
        """The program's code may run on this thread, in a callback or in its own `sys.stderr`.

        If that asks for the current thread, as logging does, `threading` lists it from then on.
        """
        getattr(threading, "_active", {}).pop(self._ident, None)

    def _main(self, report_start: Callable[[], None]) -> None:
        ident = self._ident = get_ident()
        collector_pause.begin(ident)
        self._running.acquire()
        native_id = threading.get_native_id()
        native_ids.add(native_id)
        idents.add(ident)
        report_start()
        try:
            self._run()
        finally:
            self.stay_unlisted()
            native_ids.discard(native_id)
            idents.discard(ident)
            self._ident = None  # the system gives it to a later thread
            collector_pause.end(ident)
            self._running.release()


@contextlib.contextmanager
def _signal_mask(blocked: Iterable[int]) -> Iterator[Iterable[int]]:
    """Yields the mask that it has replaced."""
    if not hasattr(signal, "pthread_sigmask"):  # Windows
        yield ()
        return
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    try:
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
        yield mask
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _after_fork() -> None:
    native_ids.clear()
    idents.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
