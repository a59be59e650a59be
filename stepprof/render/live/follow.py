"""Follows a run's files as they grow. It reads each byte once, and keeps the latest steps."""

import contextlib
import os
import time
import zlib
from collections import defaultdict
from pathlib import Path

import numpy as np

from stepprof.analysis.analyze import analyze_recording
from stepprof.analysis.report import Report
from stepprof.errors import StepprofError
from stepprof.recording import format, records
from stepprof.recording.assemble import assemble_timeline
from stepprof.recording.model import Recording, Timeline
from stepprof.recording.reader import process_files

MOST_STEPS, FEWEST_STEPS, STEPS_OF_ALL_RANKS = 10_000, 1000, 250_000
READ_BYTES = 8 << 20
SILENT_S = 3.0  # a live process writes twice a second
RESTART_S = 30.0  # how long a launcher is given to start missing or dead ranks
ANALYSIS_SHARE = 0.05  # of the time
_TIMED_NOTES = ("event", "trace", "op", "join", "number")  # their first value is a time


class Process:
    """One file."""

    def __init__(self, path: Path, window: int) -> None:
        self.path = path
        self.pid = path.name.partition("-")[2].partition("-")[0]
        self._window = window
        self._contents = records.Contents(records.read_header(path))
        self._dtypes = {
            name: records.row_type(columns)
            for name, columns in self._contents.header["tables"].items()
        }
        self._contents.tables = {name: np.zeros(0, each) for name, each in self._dtypes.items()}
        self._read = format.PREAMBLE.size
        self._unread = b""  # a record that is still being written
        self._dropped = 0
        self._looked_at = time.time()
        self._grew_at = min(path.stat().st_mtime, self._looked_at)
        self._was_here = False
        self.started = float(self._contents.header["started"])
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
                self._trim()
        return self._read > before

    def _add(self, data: bytes) -> None:
        chunks: dict[str, list[bytes]] = defaultdict(list)
        payload = None
        for kind, payload in records.intact_records(bytes(format.PREAMBLE.size) + data):
            if kind == format.STEP:
                chunks["steps"].append(payload)
            elif kind == format.BATCH:
                records.unpack_batch(payload, chunks, self._contents.notes)
        self._unread = data if payload is None else data.rpartition(payload)[2]
        tables = self._contents.tables
        for name in chunks.keys() & tables.keys():
            rows = np.frombuffer(b"".join(chunks[name]), self._dtypes[name])
            tables[name] = np.concatenate([tables[name], rows])
        del self._contents.notes["open_step"][:-1]
        self.timeline = assemble_timeline(self._contents)

    def _trim(self) -> None:
        first = len(self.timeline) - self._window
        if first < self._window // 4:
            return
        since, number = float(self.timeline.start_s[first]), int(self.timeline.numbers[first])
        tables, notes = self._contents.tables, self._contents.notes
        for name, table in tables.items():
            tables[name] = table[table["time"] >= since]
        for kind in _TIMED_NOTES:
            notes[kind] = [note for note in notes[kind] if note[0] >= since]
        notes["number"].insert(0, [since, number])
        self._dropped += first
        self.timeline = assemble_timeline(self._contents)


class Follower:
    """One run."""

    def __init__(self, run: Path) -> None:
        self.run = run
        self.report: Report | None = None  # of the latest steps
        self.unreadable: dict[Path, str] = {}
        self._processes: dict[Path, Process] = {}
        self._analyse_at = 0.0
        self._analysed_steps = 0

    @property
    def processes(self) -> list[Process]:
        """By rank, without those that a restart has replaced."""
        latest = max((each.timeline.restart for each in self._processes.values()), default=0)
        current = [each for each in self._processes.values() if each.timeline.restart == latest]
        return sorted(current, key=lambda each: (each.timeline.rank, each.started))

    @property
    def missing_ranks(self) -> list[int]:
        timelines = [each.timeline for each in self.processes]
        expected = max((each.world_size for each in timelines), default=0)
        return sorted(set(range(expected)) - {each.rank for each in timelines})

    @property
    def has_ended(self) -> bool:
        processes = self.processes
        states = {each.state for each in processes}
        if not processes or states - {"finished", "killed"}:
            return False
        alone = all(each.timeline.world_size == 1 for each in processes)
        whole = states == {"finished"} and not self.missing_ranks
        return alone or whole or min(each.silent_s for each in processes) > RESTART_S

    def update(self) -> None:
        files = process_files(self.run)
        for path in files:
            try:
                if path in self._processes:
                    self._processes[path].update()
                else:
                    self._processes[path] = Process(path, _choose_window(len(files)))
                self.unreadable.pop(path, None)
            except StepprofError as error:
                if _is_old(path):  # a new file's header may not have arrived yet
                    self.unreadable[path] = str(error)
            except OSError as error:
                self.unreadable[path] = f"cannot read {path}: {error.strerror}"
            except (ValueError, LookupError, TypeError, zlib.error) as error:
                self.unreadable[path] = f"{path} is damaged ({error})"
        if files and len(self.unreadable) >= len(files) and not self._processes:
            raise StepprofError(next(iter(self.unreadable.values())))

    def analyse(self) -> None:
        """Look at the latest steps again, if there are new ones and it costs little enough."""
        began, steps = time.monotonic(), sum(each.count for each in self.processes)
        timelines = [each.timeline for each in self.processes if len(each.timeline)]
        if timelines and steps != self._analysed_steps and began >= self._analyse_at:
            self.report = analyze_recording(Recording(timelines, source=str(self.run)))
            self._analysed_steps = steps
            self._analyse_at = began + (time.monotonic() - began) / ANALYSIS_SHARE


def _choose_window(files: int) -> int:
    return min(max(STEPS_OF_ALL_RANKS // files, FEWEST_STEPS), MOST_STEPS)


def _is_old(path: Path) -> bool:
    try:
        return time.time() - path.stat().st_mtime > SILENT_S
    except OSError:
        return False


def _find_writer(pid: str, path: Path) -> str | None:
    """The process's state, if it has the file open. The pid may be another machine's."""
    process = Path("/proc", pid)
    with contextlib.suppress(OSError):
        for descriptor in (process / "fd").iterdir():
            with contextlib.suppress(OSError):
                if os.path.basename(os.readlink(descriptor)) == path.name:
                    return (process / "stat").read_text().rpartition(") ")[2][:1]
    return None
