"""Makes a running Python execute `arrival.py`, by `sys.remote_exec` or through gdb."""

import contextlib
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from stepprof.capture import bootstrap
from stepprof.cli import processes
from stepprof.cli.attaching.targets import Refusal, Target, denial

ARRIVAL = Path(bootstrap.__file__).resolve().with_name("arrival.py")
GDB_SCRIPT = Path(__file__).with_name("enter.gdb")
GDB_EXIT_S = 5.0
_REMOTE_EXEC = "import sys; sys.remote_exec(int(sys.argv[1]), sys.argv[2])"
# A pending call that fails would raise in the program. The thread keeps the call itself short.
_STARTER = "try: __import__('_thread').start_new_thread(exec, ({!a}, {{}}))\nexcept Exception: pass"
_RUN_INSTEAD = "start the job with `stepprof run`"


def has_remote_exec(target: Target) -> bool:
    return (target.version or ()) >= (3, 14) and _interpreter(target).name.startswith("python")


def remote_exec(target: Target) -> None:
    """It works only between equal versions, so the job's own interpreter makes the call.

    The job may read the file much later. So it is the package's own, and no temporary one whose
    name another user could take.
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
        raise Refusal(target.pid, f"sys.remote_exec failed ({reason}): {_RUN_INSTEAD}")


class Debugger:
    """One run of gdb. No signal of ours reaches it, so it always leaves the job whole."""

    def __init__(self, target: Target) -> None:
        self._pid = target.pid
        _check_for_gdb(target)
        code = _STARTER.format(ARRIVAL.read_text(encoding="utf-8"))
        script = GDB_SCRIPT.read_text(encoding="utf-8")
        quoted = "".join(f"\\{ord(each):03o}" for each in code)
        for name, value in {"PID": target.pid, "SIZE": len(code) + 1, "CODE": quoted}.items():
            script = script.replace(f"@{name}@", str(value))
        # A pipe would break with our death. Neither of these files has a name.
        self._output = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        with tempfile.TemporaryFile("w+", encoding="utf-8") as commands:
            commands.write(script)
            commands.flush()
            options = ["--batch", "--nx", "--readnever", "-iex", "set auto-load off"]
            self._process = subprocess.Popen(
                ["gdb", *options, "-x", f"/dev/fd/{commands.fileno()}"],
                env={"PATH": os.environ.get("PATH", os.defpath), "SHELL": "/bin/sh"},
                stdin=subprocess.PIPE,
                stdout=self._output,
                stderr=subprocess.STDOUT,
                bufsize=0,
                pass_fds=[commands.fileno()],
                start_new_session=True,
            )

    def has_finished(self) -> bool:
        """Raises if it has failed."""
        if self._process.poll() is None:
            return False
        self._output.seek(0)
        output = self._output.read()
        self.close()
        if "ptrace: Operation not permitted" in output:
            raise denial(self._pid)
        if "stepprof: finished" not in output:
            said = _last_line(re.sub(r"\[Inferior.*", "", output))
            raise Refusal(self._pid, f"gdb failed ({said}): {_RUN_INSTEAD}")
        return True

    def close(self) -> None:
        """If gdb is still waiting for the job to run Python, the end of its input ends that."""
        assert self._process.stdin is not None
        with contextlib.suppress(OSError, ValueError), self._process.stdin as watcher:
            if self._process.poll() is not None:
                watcher.write(b"\n")
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(GDB_EXIT_S)
        self._output.close()


def _check_for_gdb(target: Target) -> None:
    status = processes.fields(target.pid)
    if shutil.which("gdb") is None:
        reason = "that needs gdb, unless its main thread is running Python 3.14: install gdb"
    elif status.get("TracerPid", "0") != "0":
        reason = f"process {status['TracerPid']} is debugging it: try again when that has let go"
    elif re.search(r"/(lib)?python[^/\n]* \(deleted\)$", target.maps, re.MULTILINE):
        reason = f"its Python has been replaced on disk since it started: {_RUN_INSTEAD}"
    elif "shstk" in status.get("x86_Thread_features", ""):
        reason = f"its shadow stack forbids a call from outside: {_RUN_INSTEAD}"
    else:
        return
    raise Refusal(target.pid, reason)


def _interpreter(target: Target) -> Path:
    return Path(os.path.realpath(f"/proc/{target.pid}/exe"))


def _last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2].rstrip(".")
