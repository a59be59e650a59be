"""Passes each of the launcher's signals on to the program, once, until the program ends."""

import contextlib
import os
import signal
import time
from collections.abc import Callable, Collection, Iterable

from stepprof.launcher.witness import Witness
from stepprof.launcher.witness_program import take_pending

# Slurm and systemd signal a job's processes one by one, so the witness's copy may come later.
GROUP_SIGNAL_WAIT_S = 0.1
POLL_S = 0.005


def blockable_signals() -> set[int]:
    return set(map(int, signal.valid_signals())) - {signal.SIGKILL, signal.SIGSTOP}


class Relay:
    """The launcher keeps every signal blocked, and this takes them from the queue in turn."""

    def __init__(self, pid: int, witness: Witness, on_signal: Callable[[int], None]) -> None:
        self._pid, self._witness, self._on_signal = pid, witness, on_signal
        self._signals = blockable_signals()
        self._stops = (signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)
        # Signals to pass on unless the witness gets them too, each as its deadline and its number.
        self._held: list[tuple[float, int]] = []
        self._asked_to_stop: int | None = None
        self._program_is_stopped = False

    def run(self, early: Iterable[int]) -> int:
        """Returns the program's status. The `early` signals came before it existed."""
        for number in early:
            take_pending(number)
            self._witness.also_received(number)
            self._send(number)
        while (status := self._exit_status()) is None:
            if signal.sigpending():
                self._receive()
            elif self._held:
                self._pass_on_if_due()
            elif self._asked_to_stop is not None and self._program_is_stopped:
                self._stop_too(self._asked_to_stop)
            else:
                self._receive()
        return status

    def _exit_status(self) -> int | None:
        changed, status = os.waitpid(self._pid, os.WNOHANG | os.WUNTRACED | os.WCONTINUED)
        if not changed:
            return None
        if os.WIFEXITED(status) or os.WIFSIGNALED(status):
            return os.waitstatus_to_exitcode(status)
        self._program_is_stopped = os.WIFSTOPPED(status)
        return None

    def _receive(self) -> None:
        number = self._wait_for_signal()
        if number is None:
            return
        self._on_signal(number)
        # As in the kernel, stopping and continuing cancel each other.
        if number == signal.SIGCONT:
            self._asked_to_stop = None
            self._forget(self._stops)
        elif number in self._stops:
            self._asked_to_stop = number
            self._forget([signal.SIGCONT])
        if not self._program_has_own_copy(number):
            self._held.append((time.monotonic() + GROUP_SIGNAL_WAIT_S, number))

    def _wait_for_signal(self) -> int | None:
        """Returns None for a signal that the launcher's own children or writes have caused."""
        if not hasattr(signal, "sigwaitinfo"):  # macOS does not say who sent a signal.
            number = signal.sigwait(self._signals)
            return None if number == signal.SIGCHLD else number
        info = signal.sigwaitinfo(self._signals)
        is_from_kernel = info.si_code > 0
        if info.si_signo == signal.SIGCHLD and is_from_kernel:
            return None
        return None if info.si_pid == os.getpid() else info.si_signo

    def _program_has_own_copy(self, number: int) -> bool:
        if not self._witness.also_received(number) or self._program_left_group():
            return False
        if number < getattr(signal, "SIGRTMIN", signal.NSIG):
            # Only real-time signals are counted. Others merge while they wait, so the witness's
            # one copy may stand for several of ours. `timeout` signals us and then the group.
            self._forget([number])
            if take_pending(number):
                self._witness.also_received(number)
        return True

    def _program_left_group(self) -> bool:
        try:
            return os.getpgid(self._pid) != os.getpgrp()
        except OSError:
            return True

    def _pass_on_if_due(self) -> None:
        due, number = self._held[0]
        if time.monotonic() < due:
            # Python's `sigtimedwait` makes up a signal if the process is stopped past the timeout.
            time.sleep(POLL_S)
            return
        del self._held[0]
        if not self._program_has_own_copy(number):
            self._send(number)

    def _forget(self, numbers: Collection[int]) -> None:
        self._held = [(due, number) for due, number in self._held if number not in numbers]

    def _send(self, number: int) -> None:
        with contextlib.suppress(OSError):  # The program may have become another user.
            os.kill(self._pid, number)

    def _stop_too(self, number: int) -> None:
        """The shell waits for the launcher, and shows its prompt only once that has stopped."""
        self._asked_to_stop = None
        self._witness.keep_all()
        if signal.SIGCONT in signal.sigpending():
            return
        signal.signal(number, signal.SIG_DFL)
        os.kill(os.getpid(), number)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])  # This returns after SIGCONT.
        signal.pthread_sigmask(signal.SIG_BLOCK, [number])
