"""Tells a signal that was sent to the launcher alone from one that was sent to the whole job."""

import os
import signal
import socket
import subprocess
import sys

from stepprof.launcher import witness_program

CHECK_EVERY_S = 0.1


class Witness:
    """An idle process beside the program. If a signal reached it, the program has its own copy.

    Ctrl-C, `kill -- -PGID` and Slurm signal the whole group, and a second SIGINT would break into
    the program's clean-up. Signals must be blocked before this is made: it inherits the mask.
    """

    def __init__(self, command: list[str]) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        try:
            self._socket, far_end = socket.socketpair()
            self._socket.settimeout(CHECK_EVERY_S)
            # Its command line has the program's words and not our name, so that `pkill -f` picks
            # it whenever it picks the program, and not with the launcher alone.
            with far_end, open(witness_program.__file__, "rb") as source:
                self._process = subprocess.Popen(
                    [sys.executable, "-I", "-S", "-", *command],
                    stdin=source,
                    stdout=far_end.fileno(),
                    stderr=subprocess.DEVNULL,
                )
        except OSError:
            pass  # Without a witness, every signal is passed on.

    @property
    def pids(self) -> list[int]:
        return [] if self._process is None else [self._process.pid]

    def also_received(self, number: int) -> bool:
        """Whether the witness got this signal too. Asking uses up its copy."""
        if self._process is None:
            return False
        was_woken = False
        try:
            self._socket.send(bytes([number]))
            while (answer := self._answer()) is None:
                was_woken |= _wake_if_stopped(self._process.pid)
        except OSError:
            return False
        if was_woken:  # Its pending SIGCONT is the one that we woke it with.
            if number == signal.SIGCONT:
                return False
            self.also_received(signal.SIGCONT)
        return answer == b"\1"

    def keep_all(self) -> None:
        """Has the witness keep its pending signals until the next question, however late."""
        self.also_received(witness_program.KEEP_ALL)

    def stop(self) -> None:
        if self._process is not None:
            self._socket.close()
            self._process.kill()
            self._process.wait()

    def _answer(self) -> bytes | None:
        try:
            return self._socket.recv(1)
        except TimeoutError:
            return None


def _wake_if_stopped(pid: int) -> bool:
    """SIGSTOP cannot be blocked, and whoever sent it to the group may continue only us."""
    changed, status = os.waitpid(pid, os.WUNTRACED | os.WNOHANG)
    is_stopped = bool(changed) and os.WIFSTOPPED(status)
    if is_stopped:
        os.kill(pid, signal.SIGCONT)
    return is_stopped
