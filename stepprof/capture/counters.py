"""Counters of the operating system. One that it lacks reads as NaN."""

import math
import os
import threading
import time

from stepprof.capture.journal import Journal
from stepprof.capture.ownership import ignoring, is_interruption
from stepprof.recording.descriptors import open_apart

try:
    import resource
except ImportError:  # Windows
    resource = None  # type: ignore[assignment]

_CGROUP_STATS = ("/sys/fs/cgroup/cpu.stat", "/sys/fs/cgroup/cpu/cpu.stat")


def _open(*paths: str) -> int | None:
    for path in paths:
        with ignoring(OSError):
            return open_apart(path, os.O_RDONLY)
    return None


def _field(fd: int | None, index: int) -> float:
    if fd is None:
        return math.nan
    try:
        return float(os.pread(fd, 256, 0).split()[index])
    except (OSError, IndexError) as error:  # The thread has ended.
        if is_interruption(error):
            raise
        return math.nan


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class HostCounters:
    """Made and read on the training thread, except for `read_machine`."""

    def __init__(self, journal: Journal) -> None:
        self._schedstat = _open(f"/proc/self/task/{threading.get_native_id()}/schedstat")
        self._statm = _open("/proc/self/statm")
        self._io = _open("/proc/self/io")
        self._stat = _open("/proc/stat")
        self._cgroup = _open(*_CGROUP_STATS)
        self._page_bytes = os.sysconf("SC_PAGE_SIZE") if self._statm is not None else 0
        self._cores = os.cpu_count() or 1
        if self._schedstat is None:
            journal.skip("cpu_contention", "this system does not report run-queue wait")
        if self._statm is None:
            journal.skip("host memory", "this system does not report resident memory")

    def read_cpu(self) -> tuple[float, ...]:
        """The `host` table's columns from thread_cpu_s to runqueue_s."""
        queued_s = _field(self._schedstat, 1) * 1e-9
        if resource is None:
            return time.thread_time(), math.nan, math.nan, math.nan, queued_s
        usage = resource.getrusage(resource.RUSAGE_SELF)
        faults, system_s = usage.ru_minflt + usage.ru_majflt, usage.ru_stime
        return time.thread_time(), usage.ru_utime + system_s, system_s, faults, queued_s

    def read_memory(self) -> tuple[float, float]:
        """Bytes resident, and bytes written."""
        return _field(self._statm, 1) * self._page_bytes, _field(self._io, 3)

    def read_machine(self) -> tuple[float, float]:
        """Seconds throttled by the cgroup's quota, and seconds stolen from each core."""
        throttled = math.nan
        if self._cgroup is not None:
            words = os.pread(self._cgroup, 1024, 0).split()
            for name, unit in ((b"throttled_usec", 1e-6), (b"throttled_time", 1e-9)):
                if name in words:
                    throttled = float(words[words.index(name) + 1]) * unit
        return throttled, _field(self._stat, 8) / 100 / self._cores  # USER_HZ is always 100

    def close(self) -> None:
        for fd in (self._schedstat, self._statm, self._io, self._stat, self._cgroup):
            if fd is not None:
                os.close(fd)
        self._schedstat = self._statm = self._io = self._stat = self._cgroup = None
