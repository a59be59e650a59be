"""Counters of the operating system. One that it lacks reads as NaN."""

import math
import os
import re
import threading
import time
from pathlib import PurePosixPath

from stepprof.capture.journal import Journal
from stepprof.capture.ownership import ignoring, is_interruption
from stepprof.recording.descriptors import HeldFile
from stepprof.recording.writer import Maker, make_call

try:
    import resource
except ImportError:  # Windows
    resource = None  # type: ignore[assignment]

_THROTTLED_FIELDS = ((b"throttled_usec", 1e-6), (b"throttled_time", 1e-9))  # Of cgroup v2 and v1.


def _open(path: str) -> HeldFile | None:
    with ignoring(OSError):
        return HeldFile(path, os.O_RDONLY)
    return None


def _lines(path: str) -> list[str]:
    with ignoring(OSError), open(path, "rb") as file:
        return os.fsdecode(file.read()).splitlines()
    return []


def _field(file: HeldFile | None, index: int, make: Maker = make_call) -> float:
    if file is None:
        return math.nan
    try:
        return float(make(os.pread, file.descriptor(), 256, 0).split()[index])
    except (OSError, IndexError) as error:  # The thread has ended.
        if is_interruption(error):
            raise
        return math.nan


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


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
        opened = (_open(f"{folder}/cpu.stat") for folder in folders)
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


class RunQueue:
    """How long the thread that made this has waited for a core."""

    def __init__(self) -> None:
        self.file = _open(f"/proc/self/task/{threading.get_native_id()}/schedstat")

    def read(self) -> float:
        return _field(self.file, 1) * 1e-9

    def close(self) -> None:
        if self.file is not None:
            self.file.close()


class HostCounters:
    """Made and read on the training thread, except for `read_machine`."""

    def __init__(self, journal: Journal) -> None:
        self._run_queue = RunQueue()
        self._statm = _open("/proc/self/statm")
        self._io = _open("/proc/self/io")
        self._stat = _open("/proc/stat")
        folders = cgroup_folders()
        self._throttling = Throttling(folders)
        journal.facts(core_quota=core_quota(folders))
        self._page_bytes = os.sysconf("SC_PAGE_SIZE") if self._statm is not None else 0
        self._cores = os.cpu_count() or 1
        if self._run_queue.file is None:
            journal.skip("cpu_contention", "this system does not report run-queue wait")
        if self._statm is None:
            journal.skip("host memory", "this system does not report resident memory")

    def read_cpu(self) -> tuple[float, ...]:
        """The `host` table's columns from thread_cpu_s to runqueue_s."""
        queued_s = self._run_queue.read()
        if resource is None:
            return time.thread_time(), math.nan, math.nan, math.nan, queued_s
        usage = resource.getrusage(resource.RUSAGE_SELF)
        faults, system_s = usage.ru_minflt + usage.ru_majflt, usage.ru_stime
        return time.thread_time(), usage.ru_utime + system_s, system_s, faults, queued_s

    def read_memory(self) -> tuple[float, float]:
        """Bytes resident, and bytes written."""
        return _field(self._statm, 1) * self._page_bytes, _field(self._io, 3)

    def read_machine(self, make: Maker) -> tuple[float, float]:
        """Seconds throttled by the cgroups' quotas, and seconds stolen from each core."""
        stolen_s = _field(self._stat, 8, make) / 100 / self._cores  # USER_HZ is always 100.
        return self._throttling.read(make), stolen_s

    def close(self) -> None:
        self._throttling.close()
        self._run_queue.close()
        for file in filter(None, (self._statm, self._io, self._stat)):
            file.close()
