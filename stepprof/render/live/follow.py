"""Follows the files of a run, and analyses their latest steps."""

import time
from pathlib import Path

from stepprof.analysis.analyze import analyze_recording
from stepprof.analysis.report import Report
from stepprof.errors import StepprofError
from stepprof.recording.attempts import number_attempts
from stepprof.recording.following import SILENT_S, Process
from stepprof.recording.model import Recording
from stepprof.recording.reader import process_files
from stepprof.recording.records import explaining_failure

MOST_STEPS, FEWEST_STEPS, STEPS_OF_ALL_RANKS = 10_000, 1000, 250_000
RESTART_S = 30.0  # A launcher has this long to start missing or dead ranks.
ANALYSIS_SHARE = 0.05  # Analysis takes at most this share of the time.


class WatchedRun:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.report: Report | None = None  # It covers only the latest steps.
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
        files = process_files(self.folder)
        for path in files:
            try:
                with explaining_failure(path):
                    if path in self._processes:
                        self._processes[path].update()
                    else:
                        self._processes[path] = Process(path, _choose_window(len(files)))
                self.unreadable.pop(path, None)
            except StepprofError as error:
                if _is_old(path):  # A new file's header may not have arrived yet.
                    self.unreadable[path] = str(error)
        number_attempts((each.header, each.timeline) for each in self._processes.values())
        if files and len(self.unreadable) >= len(files) and not self._processes:
            raise StepprofError(next(iter(self.unreadable.values())))

    def analyse(self) -> None:
        """Look at the latest steps again, if there are new ones and it costs little enough."""
        began, steps = time.monotonic(), sum(each.count for each in self.processes)
        timelines = [each.timeline for each in self.processes if len(each.timeline)]
        if timelines and steps != self._analysed_steps and began >= self._analyse_at:
            self.report = analyze_recording(Recording(timelines, source=str(self.folder)))
            self._analysed_steps = steps
            self._analyse_at = began + (time.monotonic() - began) / ANALYSIS_SHARE


def _choose_window(files: int) -> int:
    return min(max(STEPS_OF_ALL_RANKS // files, FEWEST_STEPS), MOST_STEPS)


def _is_old(path: Path) -> bool:
    try:
        return time.time() - path.stat().st_mtime > SILENT_S
    except OSError:
        return False
