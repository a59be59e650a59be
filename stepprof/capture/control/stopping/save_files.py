"""Finds the open files that show a save to be under way."""

import os
import re
import stat
import time
from collections.abc import Collection, Iterable, Iterator

from stepprof.capture.control.stopping import board, process_tree
from stepprof.capture.control.stopping.board import Board
from stepprof.recording.format import SUFFIX

LONGEST_QUIET_S = 600.0  # A save that has not grown for so long is taken to hang.
CLOCK_SKEW_S = 60.0  # A file server stamps files by its own clock.

# Logs, locks and databases stay open for a whole run.
_NO_SAVE = re.compile(
    r"\.(log|txt|out|err|csv|tsv|jsonl|ndjson|wandb|lock|pid|db|sqlite3?)(-wal|-shm|\.\d+)?$"
    rf"|tfevents|{re.escape(SUFFIX)}$|^/proc/|^/sys/|^/dev/shm/(torch_|sem\.|psm_|nccl|__KMP)"
)


def open_for_writing(pid: int) -> Iterator[tuple[str, os.stat_result]]:
    """Regular files that have a name, and are not merely appended to."""
    try:
        descriptors = os.listdir(f"/proc/{pid}/fd")
    except OSError:
        return
    for descriptor in descriptors:
        link = f"/proc/{pid}/fd/{descriptor}"
        try:
            if not os.lstat(link).st_mode & stat.S_IWUSR:  # The link's mode is the descriptor's.
                continue
            path, status = os.readlink(link), os.stat(link)
        except OSError:
            continue
        if stat.S_ISREG(status.st_mode) and status.st_nlink and not _NO_SAVE.search(path):
            flags = process_tree.read_field(pid, f"fdinfo/{descriptor}", "flags")
            if flags and not int(flags, 8) & os.O_APPEND:
                yield path, status


class SaveFiles:
    def __init__(self, notes: Board, started: float) -> None:
        self._notes, self._started = notes, started

    def note_those_open_now(self, pids: Collection[int]) -> None:
        """What is open when the training begins is there for the whole run, and is no save."""
        paths = {path for pid in pids for path, _ in open_for_writing(pid)}
        self._notes.post(board.AT_FIRST_STEP, os.getpid(), sorted(paths))

    def held_by(self, pids: Iterable[int]) -> dict[str, int]:
        """Each with its size."""
        found = {
            path: status.st_size
            for pid in pids
            for path, status in open_for_writing(pid)
            if status.st_mtime > self._started - CLOCK_SKEW_S
            and not path.startswith(self._notes.folder)
            and not process_tree.is_loader_worker(pid)
        }
        for paths in self._notes.all_details(board.AT_FIRST_STEP) if found else ():
            for path in paths:
                found.pop(path, None)
        return found


class Patience:
    """It runs out when what is waited for has not changed for too long."""

    def __init__(self) -> None:
        self._state: object = None
        self._since = time.monotonic()

    def lasts(self, state: object, seconds: float = LONGEST_QUIET_S) -> bool:
        if state != self._state:
            self._state, self._since = state, time.monotonic()
        return time.monotonic() - self._since < seconds
