"""Reads /proc. The results are empty on other systems, and for a process that has ended."""

from stepprof.capture.control.stopping.process_tree import descendants
from stepprof.capture.control.stopping.process_tree import read as read


def fields(pid: int, name: str = "status") -> dict[str, str]:
    pairs = (line.partition(":") for line in read(pid, name).splitlines())
    return {key: value.strip() for key, _, value in pairs}


def is_running(status: dict[str, str]) -> bool:
    return status.get("State", "Z")[0] not in "ZX"


def generations(pid: int) -> list[list[int]]:
    """The running children of a process, then their children, and so on."""
    parents, found = descendants(pid), [[pid]]
    while below := [child for child, parent in parents.items() if parent in found[-1]]:
        found.append(below)
    return found[1:]
