"""Runs the user's program so that signals and the exit status pass through."""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Callable

from stepprof.errors import StepprofError
from stepprof.launcher.relay import Relay, blockable_signals
from stepprof.launcher.witness import Witness
from stepprof.launcher.witness_program import take_pending

PR_SET_PDEATHSIG = 1
_HAS_MASKS = hasattr(signal, "pthread_sigmask")

# Its arguments are the process ids of the program and of the launcher's other children.
OnStart = Callable[[int, list[int]], None]


def run_child(
    command: list[str],
    environment: dict[str, str],
    on_start: OnStart | None = None,
    on_signal: Callable[[int], None] = lambda _: None,
) -> int:
    """Signals stay blocked afterwards, so that a late one cannot replace the program's status."""
    if not _HAS_MASKS:
        return _run_without_masks(command, environment, on_start)
    die_with_parent = _die_with_parent()
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, blockable_signals())
    # While SIGCHLD is ignored, the kernel throws a child's status away.
    on_child = signal.signal(signal.SIGCHLD, signal.SIG_DFL)

    def restore_inherited_signals() -> None:
        die_with_parent()
        if on_child == signal.SIG_IGN:
            signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        if callable(signal.getsignal(signal.SIGINT)):  # Python's handler would raise before exec.
            signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    witness = Witness(command)
    try:
        early = signal.sigpending()
        child = _start(command, environment, restore_inherited_signals)
        if on_start is not None:
            on_start(child.pid, witness.pids)
        child.returncode = Relay(child.pid, witness, on_signal).run(early)
        return child.returncode
    finally:
        witness.stop()


def run_until_interrupted(action: Callable[[], None], status: int) -> None:
    """After the program has ended, Ctrl-C and SIGTERM end us at once, with its `status`.

    An exception would not do: Python drops one that is raised in a finalizer or a callback.
    """
    # A signal that was ignored when we started, as in a shell's background job, stays ignored.
    ends = [n for n in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(n) != signal.SIG_IGN]
    for number in ends:
        signal.signal(number, lambda *_: os._exit(exit_like(status)))
        if _HAS_MASKS:
            take_pending(number)  # A pending one was meant for the program, and may have ended it.
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    action()
    for number in ends:
        signal.signal(number, signal.SIG_IGN)


def exit_like(status: int) -> int:
    """Die of the signal that the program died of, so that the caller sees the same."""
    if status >= 0:
        return status
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # Our core dump would replace the program's.
    with contextlib.suppress(OSError):  # SIGKILL has no handler.
        signal.signal(-status, signal.SIG_DFL)
    if _HAS_MASKS:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {-status} & blockable_signals())
    os.kill(os.getpid(), -status)
    return 128 - status


def _start(
    command: list[str], environment: dict[str, str], prepare: Callable[[], None] | None = None
) -> subprocess.Popen[bytes]:
    try:
        return subprocess.Popen(command, env=environment, close_fds=False, preexec_fn=prepare)
    except OSError as error:
        raise StepprofError(f"cannot run {command[0]}: {error.strerror}") from error


def _run_without_masks(
    command: list[str], environment: dict[str, str], on_start: OnStart | None
) -> int:
    """On Windows, the console itself gives Ctrl-C and Ctrl-Break to the program."""
    child = _start(command, environment)
    if on_start is not None:
        on_start(child.pid, [])
    for name in ("SIGINT", "SIGBREAK"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), lambda *_: None)
    signal.signal(signal.SIGTERM, lambda *_: child.terminate())
    return child.wait()


def _die_with_parent() -> Callable[[], object]:
    """SIGKILL cannot be forwarded, but Linux can send it for us."""
    if sys.platform != "linux":
        return lambda: None
    import ctypes

    prctl = ctypes.CDLL(None).prctl
    return lambda: prctl(PR_SET_PDEATHSIG, int(signal.SIGKILL))
