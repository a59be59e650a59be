"""Which processes to record, and whether each may be entered. Nothing here touches a process."""

import os
import platform
import re
from dataclasses import dataclass

from stepprof.errors import StepprofError
from stepprof.launcher import processes
from stepprof.launcher.attaching import elf

RUN_INSTEAD = "start the job with `stepprof run`"
_INTERPRETER = re.compile(
    r"/(lib)?python[\d.]*[a-z]{0,2}(\.so[\d.]*)?( \(deleted\))?$", re.MULTILINE
)
_VERSION = re.compile(r"/(?:lib)?python(\d)\.(\d+)[^/\n]*$|\.cpython-(\d)(\d+)", re.MULTILINE)
_FRAMEWORK = re.compile(r"/lib(torch_python|oneflow)[^/]*\.so")
_YAMA = "/proc/sys/kernel/yama/ptrace_scope"


class Refusal(StepprofError):
    def __init__(self, pid: int, reason: str) -> None:
        super().__init__(f"cannot attach to {pid}: {reason}")


@dataclass
class Target:
    pid: int
    maps: str
    environment: dict[str, str]  # As it was when the process started.

    @classmethod
    def read(cls, pid: int) -> "Target":
        pairs = (each.partition("=") for each in processes.read(pid, "environ").split("\0"))
        return cls(pid, processes.read(pid, "maps"), {name: value for name, _, value in pairs})

    @property
    def is_python(self) -> bool:
        return _INTERPRETER.search(self.maps) is not None

    @property
    def version(self) -> tuple[int, ...] | None:
        match = _VERSION.search(self.maps)
        return match and tuple(map(int, filter(None, match.groups())))

    @property
    def may_train(self) -> bool:
        """The workers of a loader and of the compiler have the framework loaded too."""
        is_worker = processes.read(self.pid, "comm").startswith("pt_data_worker")
        is_worker |= "/compile_worker/" in processes.read(self.pid, "cmdline")
        return self.is_python and not is_worker and _FRAMEWORK.search(self.maps) is not None

    def check(self) -> None:
        """Raises where entering is denied, or could do harm."""
        status = check_owner(self.pid)
        reason = _why_not(self, status)
        if reason is not None:
            raise Refusal(self.pid, reason)


def check_owner(pid: int) -> dict[str, str]:
    """Returns the process's status."""
    status = processes.fields(pid)
    if not processes.is_running(status):
        raise Refusal(pid, "there is no such process on this machine; `ps -x` lists yours")
    if int(status["Tgid"]) != pid:
        raise Refusal(pid, f"it is a thread: give the id of its process, {status['Tgid']}")
    if set(status["Uid"].split()) != {str(os.geteuid())}:
        owner = status["Uid"].split()[1]
        raise Refusal(pid, f"it belongs to user {owner}: run stepprof as that user")
    try:
        # The kernel puts this to the same test as ptrace, and the process notices nothing.
        os.close(os.open(f"/proc/{pid}/mem", os.O_RDONLY))
    except PermissionError:
        raise denial(pid) from None
    except OSError:
        pass
    return status


def denial(pid: int) -> Refusal:
    scope = "0"
    if os.path.exists(_YAMA):
        with open(_YAMA) as file:
            scope = file.read().strip()
    rule = f" (kernel.yama.ptrace_scope is {scope})" if scope != "0" else ""
    advice = f"ask your administrator, or {RUN_INSTEAD}"
    return Refusal(pid, f"the system does not allow ptrace{rule}: {advice}")


def find_candidates(pid: int) -> list[list[Target]]:
    """The processes that may be the job's ranks, generation by generation from `pid` down."""
    root = Target.read(pid)
    below = [[Target.read(each) for each in level] for level in processes.generations(pid)]
    levels = [[each for each in level if each.may_train] for level in below]
    # Where nothing else could train, the process itself says why it cannot.
    if root.may_train or (root.is_python and not any(levels)):
        levels.insert(0, [root])
    if any("RANK" in each.environment for level in levels for each in level):
        levels = [[each for each in level if "RANK" in each.environment] for level in levels]
    return [level for level in levels if level]


def _why_not(target: Target, status: dict[str, str]) -> str | None:
    pid = target.pid
    if _has_other_processor(pid):
        return f"it is not an x86-64 program, and attaching was tested on no other: {RUN_INSTEAD}"
    if (target.version or (3, 10)) < (3, 10):
        return "it runs a Python older than 3.10: start the job on a newer one"
    if status["State"][0] == "T":
        return f"it is stopped: continue it with `kill -CONT {pid}`"
    if not all(_shares_namespace(pid, name) for name in ("pid", "net", "mnt")):
        return "it runs in another container: run stepprof inside that one"
    if "PYTHON_DISABLE_REMOTE_DEBUG" in target.environment:
        return f"PYTHON_DISABLE_REMOTE_DEBUG forbids it: {RUN_INSTEAD}"
    return None


def _has_other_processor(pid: int) -> bool:
    """An emulator may show an x86-64 executable on another machine, so both are checked."""
    try:
        with open(f"/proc/{pid}/exe", "rb") as executable:
            is_x86_64 = elf.is_x86_64(executable.read(elf.HEADER_SIZE))
    except OSError:
        is_x86_64 = True  # It has ended or may not be read, and entering will say which.
    return not is_x86_64 or platform.machine() != "x86_64"


def _shares_namespace(pid: int, name: str) -> bool:
    """Slurm gives each job mounts of its own, so it is enough that the job sees our files."""
    theirs, ours = f"/proc/{pid}/ns/{name}", f"/proc/self/ns/{name}"
    if name == "mnt":
        theirs, ours = f"/proc/{pid}/root{os.path.realpath(__file__)}", __file__
    try:
        return not os.path.exists(ours) or os.path.samefile(theirs, ours)
    except OSError:
        return False
