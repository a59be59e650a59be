"""`keeper.py GDB_PID JOB_PID WAKE_SIGNAL SCRIPT_FD`: ends gdb's wait, and cleans up after gdb.

Both run with their signals blocked. gdb would pass SIGINT on to the job, could leave it stopped on
SIGTERM, and would die of most others. The keeper sees such a signal wait, and acts on it.

It is a process of its own because the attacher may be killed together with gdb. Its input ends
when the attacher gives up or dies. Its output is the file that gdb writes to. It runs as a script,
and imports only the standard library.
"""

import contextlib
import os
import select
import signal
import subprocess
import sys
import time
from pathlib import Path

# gdb prints these as it goes.
REDIRECTING, ANSWERED, FINISHED = (
    "stepprof: redirecting",
    "stepprof: answered",
    "stepprof: finished",
)
GDB_EXIT_S = 3.0
POLL_S = 0.02


def gdb_command(script: int) -> list[str]:
    return ["gdb", "--batch", "--nx", "-x", f"/dev/fd/{script}"]


def gdb_environment() -> dict[str, str]:
    return {"PATH": os.environ.get("PATH", os.defpath)}


def choose_wake_signal(job: int) -> int:
    """A signal that the job ignores, so that it may arrive after gdb has gone. 0 if it has none."""
    in_use = _signals(job, "SigCgt", "SigBlk")
    return next((int(each) for each in (signal.SIGURG, signal.SIGWINCH) if each not in in_use), 0)


def keep(gdb: int, job: int, wake_signal: int, cleaning_script: int) -> None:
    while _is_running(gdb) and not _is_told_to_end(gdb) and not _is_told_to_end(os.getpid()):
        if select.select([sys.stdin], [], [], POLL_S)[0]:
            break
    _end_gdb(gdb, job, wake_signal)
    if not _has_gdb_said(FINISHED):
        _kill_group(gdb)
        _continue_if_stopped(job)
        if _has_gdb_said(REDIRECTING):
            _clean_up(job, cleaning_script)


def _end_gdb(gdb: int, job: int, wake_signal: int) -> None:
    """When the job gets the signal, gdb stops waiting and runs the rest of its script."""
    deadline = time.monotonic() + GDB_EXIT_S
    while _is_running(gdb):
        with contextlib.suppress(ProcessLookupError):
            if time.monotonic() > deadline:
                os.kill(gdb, signal.SIGKILL)
            elif wake_signal and _has_gdb_said(REDIRECTING):
                os.kill(job, wake_signal)
                wake_signal = 0
        time.sleep(POLL_S)


def _clean_up(job: int, script: int) -> None:
    cleaner = subprocess.Popen(
        gdb_command(script),
        env=gdb_environment(),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        pass_fds=[script],
        start_new_session=True,
    )
    with contextlib.suppress(subprocess.TimeoutExpired):
        cleaner.wait(GDB_EXIT_S)
    _kill_group(cleaner.pid)
    if cleaner.wait() < 0:
        _continue_if_stopped(job)


def _kill_group(gdb: int) -> None:
    """gdb tries ptrace on a child of its own, which stays stopped for ever if gdb dies then."""
    with contextlib.suppress(OSError):
        os.killpg(gdb, signal.SIGKILL)


def _has_gdb_said(words: str) -> bool:
    return words.encode() in os.pread(sys.stdout.fileno(), 1 << 20, 0)


def _continue_if_stopped(job: int) -> None:
    """gdb halts threads and new children with SIGSTOP. If it dies just then, they stop."""
    for _ in range(2):  # For a moment the signal is no longer pending, and has not yet acted.
        time.sleep(POLL_S)
        for process in (job, *_children(job)):
            threads = _threads(process)
            if any(
                _state(each) == "T" or signal.SIGSTOP in _pending_signals(each) for each in threads
            ):
                with contextlib.suppress(OSError):
                    os.kill(process, signal.SIGCONT)


def _threads(pid: int) -> list[int]:
    try:
        return [int(each) for each in os.listdir(f"/proc/{pid}/task")]
    except OSError:
        return []


def _children(pid: int) -> list[int]:
    lists = (_read(f"/proc/{pid}/task/{thread}/children") for thread in _threads(pid))
    return [int(child) for each in lists for child in each.split()]


def _is_told_to_end(pid: int) -> bool:
    """A blocked signal stays pending, so it can be seen from outside."""
    harmless = {signal.SIGCHLD, signal.SIGCONT, signal.SIGURG, signal.SIGWINCH}
    return bool(_pending_signals(pid) - harmless)


def _pending_signals(pid: int) -> set[int]:
    return _signals(pid, "SigPnd", "ShdPnd")


def _signals(pid: int, *fields: str) -> set[int]:
    status = _status(pid)
    masks = [int(status.get(field, "0"), 16) for field in fields]
    return {bit + 1 for mask in masks for bit in range(mask.bit_length()) if mask >> bit & 1}


def _is_running(pid: int) -> bool:
    return _state(pid) not in "ZX"


def _state(pid: int) -> str:
    return _status(pid).get("State", "X")[0]


def _status(pid: int) -> dict[str, str]:
    pairs = (line.partition(":") for line in _read(f"/proc/{pid}/status").splitlines())
    return {key: value.strip() for key, _, value in pairs}


def _read(path: str) -> str:
    try:
        return Path(path).read_text(errors="replace")
    except OSError:
        return ""


if __name__ == "__main__":
    keep(*map(int, sys.argv[1:]))
