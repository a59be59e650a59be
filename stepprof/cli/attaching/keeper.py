"""`keeper.py GDB_PID JOB_PID SCRIPT_FD`: ends gdb when that is due, and cleans up after it.

It is a process of its own, with its signals blocked, because the attacher may be killed together
with gdb. Its input ends when the attacher gives up or dies. Its output is the file that gdb
writes to. It runs as a script, and imports only the standard library.
"""

import contextlib
import os
import select
import signal
import subprocess
import sys
import time
from pathlib import Path

REDIRECTING, FINISHED = "stepprof: redirecting", "stepprof: finished"
GDB_EXIT_S = 3.0
POLL_S = 0.02
_DETACHED = " detached]"


def gdb_command(script: int) -> list[str]:
    return ["gdb", "--batch", "--nx", "-x", f"/dev/fd/{script}"]


def gdb_environment() -> dict[str, str]:
    return {"PATH": os.environ.get("PATH", os.defpath)}


def keep(gdb: int, job: int, cleaning_script: int) -> None:
    while _is_running(gdb) and not _is_told_to_end(gdb) and not _is_told_to_end(os.getpid()):
        if select.select([sys.stdin], [], [], POLL_S)[0]:
            break
    _end(gdb)
    output = os.pread(sys.stdout.fileno(), 1 << 20, 0).decode(errors="replace")
    if _DETACHED not in output:
        _continue_if_stopped(job)
    if REDIRECTING in output and FINISHED not in output:
        cleaner = subprocess.Popen(
            gdb_command(cleaning_script),
            env=gdb_environment(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[cleaning_script],
        )
        with contextlib.suppress(subprocess.TimeoutExpired):
            cleaner.wait(GDB_EXIT_S)
        cleaner.kill()
        if cleaner.wait() < 0:
            _continue_if_stopped(job)


def _end(gdb: int) -> None:
    """gdb can miss a SIGTERM, and it heeds none while it waits for a thread that cannot stop."""
    deadline = time.monotonic() + GDB_EXIT_S
    while _is_running(gdb):
        with contextlib.suppress(ProcessLookupError):
            os.kill(gdb, signal.SIGTERM if time.monotonic() < deadline else signal.SIGKILL)
        time.sleep(5 * POLL_S)


def _continue_if_stopped(job: int) -> None:
    """gdb halts threads with SIGSTOP. If it dies before it has taken one back, the job stops."""
    for _ in range(2):  # For a moment the signal is no longer pending, and has not yet acted.
        time.sleep(POLL_S)
        with contextlib.suppress(OSError):
            for thread in map(int, os.listdir(f"/proc/{job}/task")):
                if _state(thread) == "T" or signal.SIGSTOP in _pending_signals(thread):
                    os.kill(job, signal.SIGCONT)
                    return


def _is_told_to_end(pid: int) -> bool:
    """A blocked signal stays pending, so it can be seen from outside."""
    harmless = {signal.SIGCHLD, signal.SIGCONT, signal.SIGURG, signal.SIGWINCH}
    return bool(_pending_signals(pid) - harmless)


def _pending_signals(pid: int) -> set[int]:
    status = _status(pid)
    mask = int(status.get("SigPnd", "0"), 16) | int(status.get("ShdPnd", "0"), 16)
    return {bit + 1 for bit in range(mask.bit_length()) if mask >> bit & 1}


def _is_running(pid: int) -> bool:
    return _state(pid) not in "ZX"


def _state(pid: int) -> str:
    return _status(pid).get("State", "X")[0]


def _status(pid: int) -> dict[str, str]:
    try:
        lines = Path(f"/proc/{pid}/status").read_text(errors="replace").splitlines()
    except OSError:
        return {}
    return {key: value.strip() for key, _, value in (each.partition(":") for each in lines)}


if __name__ == "__main__":
    keep(*map(int, sys.argv[1:]))
