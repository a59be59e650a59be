"""A Linux timer that is read like a file. A read sleeps until it is due, and yields a 1."""

import contextlib
import os

from stepprof.capture.sampling.gil.gil_fields import Unavailable
from stepprof.recording.descriptors import move_apart

with contextlib.suppress(ImportError):  # where it is missing, no timer is ever made
    import ctypes

_CLOCK_MONOTONIC = 1
# The timer's period is never reached. It tells our timer from any other under the same number.
_MARK_S = 987_654_321


class TimerFile:
    def __init__(self) -> None:
        libc = ctypes.PyDLL(None)  # its calls keep the GIL, so the program cannot run between them
        self._get_time, self._set_time = libc.timerfd_gettime, libc.timerfd_settime
        # Each is an `itimerspec`: the period, then the delay, both in seconds and nanoseconds.
        self._wanted, self._found = (ctypes.c_long * 4)(_MARK_S), (ctypes.c_long * 4)()
        low: int = libc.timerfd_create(_CLOCK_MONOTONIC, os.O_CLOEXEC)
        if low < 0:
            raise Unavailable("the system gave no timer")
        self._set_time(low, 0, (ctypes.c_long * 4)(_MARK_S, 0, _MARK_S), None)
        self.fd = move_apart(low)

    def ring_in(self, seconds: float) -> bool:
        """False if the program has closed the descriptor, which must then not be read."""
        if not self._is_ours():
            return False
        # A delay of zero would switch the timer off.
        self._wanted[2], self._wanted[3] = divmod(max(int(seconds * 1e9), 1), 1_000_000_000)
        return not self._set_time(self.fd, 0, self._wanted, None)

    def close(self) -> None:
        """In a forked child this leaves the parent's timer running."""
        is_ours, fd, self.fd = self._is_ours(), self.fd, -1
        if is_ours:
            with contextlib.suppress(OSError):
                os.close(fd)

    def _is_ours(self) -> bool:
        return not self._get_time(self.fd, self._found) and self._found[0] == _MARK_S
