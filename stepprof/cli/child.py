"""Runs the user's program so that signals and the exit status pass through."""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Callable

from stepprof.errors import StepprofError

_FORWARDED = [
    getattr(signal, name)
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")
    if hasattr(signal, name)
]
GROUP_SIGNAL_WAIT_S = 0.1
PR_SET_PDEATHSIG = 1


class _Witness:
    """An idle process in our group. If a signal reached it too, the program has its own copy.

    Ctrl-C, `kill -- -PGID` and Slurm signal the whole group, and a second SIGINT would break into
    the program's clean-up.
    """

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._start()

    def also_received(self, number: int) -> bool:
        if self._process is None:
            return False
        try:
            status = self._process.wait(GROUP_SIGNAL_WAIT_S)
        except subprocess.TimeoutExpired:
            return False
        self.stop()
        self._start()
        return status == -number

    def stop(self) -> None:
        if self._process is not None:
            self._process.communicate()

    def _start(self) -> None:
        with contextlib.suppress(OSError):
            command = ["sh", "-c", "ulimit -c 0; exec cat"]
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL
            )


def run_child(command: list[str], environment: dict[str, str]) -> int:
    witness = _Witness()
    try:
        child = subprocess.Popen(
            command, env=environment, close_fds=False, preexec_fn=_die_with_parent()
        )
    except OSError as error:
        raise StepprofError(f"cannot run {command[0]}: {error.strerror}") from error

    def forward(number: int, _: object) -> None:
        if not witness.also_received(number):
            with contextlib.suppress(ProcessLookupError):
                os.kill(child.pid, number)

    # One that we inherited as ignored, as under nohup, stays so.
    wanted = [each for each in _FORWARDED if signal.getsignal(each) != signal.SIG_IGN]
    previous = {each: signal.signal(each, forward) for each in wanted}
    status = child.wait()
    for number, handler in previous.items():
        signal.signal(number, handler)
    witness.stop()
    return status


def exit_like(status: int) -> int:
    """Die of the signal that the program died of, so that the caller sees the same."""
    if status >= 0:
        return status
    import resource

    sys.stderr.flush()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # ours would replace the program's
    with contextlib.suppress(OSError):  # SIGKILL has no handler
        signal.signal(-status, signal.SIG_DFL)
    os.kill(os.getpid(), -status)
    return 128 - status


def _die_with_parent() -> Callable[[], object] | None:
    """SIGKILL cannot be forwarded, but Linux can send it for us."""
    if sys.platform != "linux":
        return None
    import ctypes

    prctl = ctypes.CDLL(None).prctl
    return lambda: prctl(PR_SET_PDEATHSIG, int(signal.SIGKILL))
