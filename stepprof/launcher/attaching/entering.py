"""Makes a running Python execute `arrival.py`, by `sys.remote_exec` or through gdb."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from stepprof.capture import bootstrap
from stepprof.launcher import processes
from stepprof.launcher.attaching import keeper, scripts
from stepprof.launcher.attaching.placement import place_detour
from stepprof.launcher.attaching.targets import RUN_INSTEAD, Refusal, Target, denial

ARRIVAL = Path(bootstrap.__file__).resolve().with_name("arrival.py")
CLEANING_UP_S = 10.0
_REMOTE_EXEC = "import sys; sys.remote_exec(int(sys.argv[1]), sys.argv[2])"
# A pending call that fails would raise in the program.
_STARTER = "try: exec({!a}, {{}})\nexcept Exception: pass"


def has_remote_exec(target: Target) -> bool:
    return (target.version or ()) >= (3, 14) and _interpreter(target).name.startswith("python")


def remote_exec(target: Target) -> None:
    """`sys.remote_exec` works only between equal versions, so the job's own interpreter calls it.

    The job may read the script much later. So the script is a file of the package: another user
    could take the name of a temporary one.
    """
    libraries = {"LD_LIBRARY_PATH": target.environment.get("LD_LIBRARY_PATH", "")}
    result = subprocess.run(
        [f"/proc/{target.pid}/exe", "-I", "-S", "-c", _REMOTE_EXEC, str(target.pid), ARRIVAL],
        env=libraries,
        capture_output=True,
        text=True,
        errors="replace",
        start_new_session=True,
    )
    if "PermissionError" in result.stderr:
        raise denial(target.pid)
    if result.returncode:
        reason = _last_line(result.stderr)
        raise Refusal(target.pid, f"sys.remote_exec failed ({reason}): {RUN_INSTEAD}")


class Debugger:
    """One run of gdb, with a keeper that ends it when that is due and cleans up after it."""

    def __init__(self, target: Target) -> None:
        self._pid = target.pid
        _check_for_gdb(target)
        placement = place_detour(target)
        code = _STARTER.format(ARRIVAL.read_text(encoding="utf-8"))
        wake_signal = keeper.choose_wake_signal(target.pid)
        # These are unnamed files and not pipes, because a pipe would break if we were killed.
        self._output = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        with (
            _script_file(scripts.entering(target.pid, placement, code, wake_signal)) as entering,
            _script_file(scripts.cleaning_up(target.pid, placement)) as cleaning_up,
            _signals_blocked(),
        ):
            self._process = self._start(
                keeper.gdb_command(entering), entering, keeper.gdb_environment()
            )
            arguments = map(str, (self._process.pid, target.pid, wake_signal, cleaning_up))
            command = [sys.executable, "-I", "-S", keeper.__file__, *arguments]
            self._keeper = self._start(command, cleaning_up, os.environ)

    def has_finished(self) -> bool:
        """Raises `Refusal` if gdb has ended without entering the job."""
        if self._process.poll() is None or self._keeper.poll() is None:
            return False
        self._output.seek(0)
        output = self._output.read()
        self.close()
        if keeper.ANSWERED in output:
            return True
        if "ptrace: Operation not permitted" in output:
            raise denial(self._pid)
        if not processes.is_running(processes.fields(self._pid)):
            raise Refusal(self._pid, "it has ended")
        if self._process.returncode <= 0:
            raise Refusal(self._pid, "gdb was ended before it had entered: try again")
        said = _last_line(output.partition("[Inferior")[0])
        raise Refusal(self._pid, f"gdb failed ({said}): {RUN_INSTEAD}")

    def close(self) -> None:
        """The keeper ends gdb when its input closes, which also happens if we are killed."""
        for process in (self._keeper, self._process):
            assert process.stdin is not None
            process.stdin.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._keeper.wait(CLEANING_UP_S)
            self._process.kill()  # gdb is still running only if the keeper was killed.
            self._process.wait(keeper.GDB_EXIT_S)
        self._output.close()

    def _start(
        self, command: list[str], script: int, environment: Mapping[str, str]
    ) -> subprocess.Popen[bytes]:
        """Starts it in a new session, which signals to our group or our terminal do not reach."""
        return subprocess.Popen(
            command,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=self._output,
            stderr=subprocess.STDOUT,
            pass_fds=[script],
            start_new_session=True,
        )


@contextlib.contextmanager
def _script_file(script: str) -> Iterator[int]:
    with tempfile.TemporaryFile("w+", encoding="utf-8") as file:
        file.write(script)
        file.flush()
        yield file.fileno()


@contextlib.contextmanager
def _signals_blocked() -> Iterator[None]:
    """A process that is started meanwhile has them blocked from its first instruction."""
    before = signal.pthread_sigmask(signal.SIG_SETMASK, signal.valid_signals() - {signal.SIGCHLD})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _check_for_gdb(target: Target) -> None:
    status = processes.fields(target.pid)
    if shutil.which("gdb") is None:
        reason = "that needs gdb, unless its main thread is running Python 3.14: install gdb"
    elif status.get("TracerPid", "0") != "0":
        reason = f"process {status['TracerPid']} is debugging it: try again when that has let go"
    elif re.search(r"/(lib)?python[^/\n]* \(deleted\)$", target.maps, re.MULTILINE):
        reason = f"its Python has been replaced on disk since it started: {RUN_INSTEAD}"
    elif "shstk" in status.get("x86_Thread_features", ""):
        reason = f"it has a shadow stack, with which attaching was never tested: {RUN_INSTEAD}"
    else:
        return
    raise Refusal(target.pid, reason)


def _interpreter(target: Target) -> Path:
    return Path(os.path.realpath(f"/proc/{target.pid}/exe"))


def _last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2].rstrip(".")
