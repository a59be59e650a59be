"""The CPU quota of the process's cgroups, and how long it has held the process back."""

import math
import os
import re
from pathlib import PurePosixPath

from stepprof.capture.core.threads.cpu_time import open_counter
from stepprof.capture.patching.ownership import ignoring
from stepprof.recording.descriptors import HeldFile
from stepprof.recording.writer import Maker, make_call

_THROTTLED_FIELDS = ((b"throttled_usec", 1e-6), (b"throttled_time", 1e-9))  # Of cgroup v2 and v1.


def _lines(path: str) -> list[str]:
    with ignoring(OSError), open(path, "rb") as file:
        return os.fsdecode(file.read()).splitlines()
    return []


def core_quota(folders: list[str]) -> float | None:
    """The cores' worth of time that these cgroups allow, if any of them sets a limit."""
    limits = []
    for folder in folders:
        version_1 = _lines(f"{folder}/cpu.cfs_quota_us") + _lines(f"{folder}/cpu.cfs_period_us")
        words = " ".join(_lines(f"{folder}/cpu.max") or version_1).split()
        if len(words) == 2 and words[0].isdecimal():
            limits.append(int(words[0]) / int(words[1]))
    return min(limits, default=None)


def cgroup_folders(process: str = "/proc/self") -> list[str]:
    """The folder of the cgroup that limits a process's CPU, then those of its visible parents."""
    groups = {}
    for line in _lines(f"{process}/cgroup"):
        controllers, _, path = line.partition(":")[2].partition(":")
        groups.update(dict.fromkeys(controllers.split(","), PurePosixPath(path)))
    # Version 2 lists no controllers. Where both are mounted, it has the CPU only if v1 has not.
    is_v1 = "cpu" in groups
    group = groups.get("cpu" if is_v1 else "")
    if group is None:
        return []
    folders: list[str] = []
    for line in _lines(f"{process}/mountinfo"):
        mount, _, system = (part.split(" ") for part in line.partition(" - "))
        has_cpu = system[0] == "cgroup" and "cpu" in system[-1].split(",")
        if not (has_cpu if is_v1 else system[0] == "cgroup2"):
            continue
        # A container may mount only its own part of the tree, whose top is then `root`.
        root, mount_point = (PurePosixPath(_unescape(each)) for each in mount[3:5])
        if group.is_relative_to(root) and ".." not in (below := group.relative_to(root)).parts:
            found = [str(mount_point / each) for each in (below, *below.parents)]
            folders = max(folders, found, key=len)
    return folders


def _unescape(path: str) -> str:
    """The table of mounts writes a space, for one, as an octal number."""
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), path)


class Throttling:
    """A cgroup counts only the time that its own quota took, so its parents are read too."""

    def __init__(self, folders: list[str]) -> None:
        opened = (open_counter(f"{folder}/cpu.stat") for folder in folders)
        self._files = [file for file in opened if file is not None]
        self._seconds: dict[HeldFile, float] = {}

    def read(self, make: Maker = make_call) -> float:
        for file in self._files:
            with ignoring(OSError):  # A cgroup that has been removed keeps its last reading.
                words = make(os.pread, file.descriptor(), 4096, 0).split()
                for name, unit in _THROTTLED_FIELDS:
                    if name in words:
                        self._seconds[file] = float(words[words.index(name) + 1]) * unit
        return sum(self._seconds.values()) if self._seconds else math.nan

    def close(self) -> None:
        files, self._files = self._files, []
        for file in files:
            file.close()
