"""Follows one process's file as it grows. It reads each byte once, and keeps the latest steps."""

import contextlib
import os
import time
from pathlib import Path

from stepprof.recording import format, records
from stepprof.recording.assemble import assemble_timeline
from stepprof.recording.model import Timeline
from stepprof.recording.repeats import LASTING_NOTES

READ_BYTES = 8 << 20
SILENT_S = 3.0  # a live process writes twice a second
LEAD_IN_STEPS = 16  # The finder needs some steps before the window to learn the loop's shape.
_CUT_FROM = ("spans", "sightings", "step_counts")
# The first value of any other note is a time, by which it leaves the window.
_KEPT_NOTES = LASTING_NOTES | {"end", "drop", "phase", "open_step"}


class Process:
    def __init__(self, path: Path, window: int) -> None:
        self.path = path
        self.pid = path.name.partition("-")[2].partition("-")[0]
        self._window = window
        self._contents = records.Contents(records.read_header(path))
        self._read = format.PREAMBLE.size
        self._unread = b""  # a record that is still being written
        self._dropped = 0
        self._looked_at = time.time()
        self._grew_at = min(path.stat().st_mtime, self._looked_at)
        self._was_here = False
        self.header = self._contents.header
        self.started = float(self.header["started"])
        self.timeline: Timeline = assemble_timeline(self._contents)
        self.state_here: str | None = None  # the kernel's letter, if the writer is on this machine
        self._catch_up()

    @property
    def count(self) -> int:
        return self._dropped + len(self.timeline)

    @property
    def silent_s(self) -> float:
        """At the last look, and on this machine's clock, since a file server's may differ."""
        return self._looked_at - self._grew_at

    @property
    def state(self) -> str:
        if self.timeline.finished:
            return "finished"
        if self._was_here and self.state_here is None:
            return "killed"
        if self.silent_s > SILENT_S:
            return "silent"
        return "running" if self.timeline.open_step is None else "overdue"

    def update(self) -> None:
        self._looked_at = time.time()
        if not self.timeline.finished and self._catch_up():
            self._grew_at = self._looked_at

    def _catch_up(self) -> bool:
        # Before reading: a process that has just ended well has then written its last record.
        self.state_here = _find_writer(self.pid, self.path)
        self._was_here |= self.state_here is not None
        before = self._read
        with self.path.open("rb") as file:
            end = os.fstat(file.fileno()).st_size
            file.seek(before)
            while self._read < end and (data := file.read(READ_BYTES)):
                self._read += len(data)
                self._add(self._unread + data)
                self.keep_latest(self._window)
        return self._read > before

    def _add(self, data: bytes) -> None:
        self._unread = data[self._contents.add(data) :]
        del self._contents.notes["open_step"][:-1]
        self.timeline = assemble_timeline(self._contents)

    def keep_latest(self, steps: int) -> None:
        first = len(self.timeline) - steps
        if first < steps // 4:
            return
        since, number = float(self.timeline.start_s[first]), int(self.timeline.numbers[first])
        lead_in, self._contents.since = self.timeline.start_s[max(first - LEAD_IN_STEPS, 0)], since
        tables, notes = self._contents.tables, self._contents.notes
        for name, table in tables.items():
            tables[name] = table[table["time"] >= (lead_in if name in _CUT_FROM else since)]
        for kind in notes.keys() - _KEPT_NOTES:
            notes[kind] = [note for note in notes[kind] if not _is_before(note, since)]
        self._contents.gaps = [time for time in self._contents.gaps if time >= lead_in]
        notes["number"].insert(0, [since, number])
        self._dropped += first
        self.timeline = assemble_timeline(self._contents)


def _is_before(note: list[object], time: float) -> bool:
    """A later release may write notes that begin with no time."""
    return bool(note) and isinstance(note[0], float) and note[0] < time


def _find_writer(pid: str, path: Path) -> str | None:
    """The process's state, if it has the file open. The pid may be another machine's."""
    process = Path("/proc", pid)
    with contextlib.suppress(OSError):
        for descriptor in (process / "fd").iterdir():
            with contextlib.suppress(OSError):
                if os.path.basename(os.readlink(descriptor)) == path.name:
                    return (process / "stat").read_text().rpartition(") ")[2][:1]
    return None
