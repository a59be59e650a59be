"""Reads a job that is too large to hold: each file is reduced alone, and a few are read in full.

The files are reduced by child interpreters that run this module. A process pool would import the
caller's main script again, or fork a process that may have threads and a device.
"""

import contextlib
import os
import pickle
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

from stepprof.analysis.ranks.survey import Reduced, Survey, reduce_rank
from stepprof.capture.core.threads.cpu_time import core_count
from stepprof.errors import StepprofError
from stepprof.recording.assemble import assemble_outline
from stepprof.recording.model import UnreadRanks
from stepprof.recording.records import explaining_failure, read_contents

MAX_STEPS_HELD = 1_300_000  # Of all ranks together. They take about half a gigabyte.
MIN_RANKS_HELD, MAX_RANKS_HELD = 24, 512
MAX_PROCESSES = 16


def choose_files(
    files: list[Path], step_on: str | None, progress: Callable[[int, int | None], None] | None
) -> tuple[list[Path], UnreadRanks | None]:
    """The files to read in full, which is all unless the job is large, and a survey of the rest."""
    if len(files) <= MIN_RANKS_HELD:
        return files, None
    largest = _reduce(max(files, key=lambda file: file.stat().st_size), step_on)
    count = MAX_STEPS_HELD // len(largest.numbers) if largest is not None else len(files)
    count = min(max(count, MIN_RANKS_HELD), MAX_RANKS_HELD)
    if len(files) <= count:
        return files, None
    survey, by_rank, unreadable = Survey(), defaultdict(list), []
    for done, (file, reduced) in enumerate(_reduce_in_parallel(files, step_on), 1):
        if reduced is None:
            unreadable.append(file)  # Reading it again gives the report its note.
        else:
            survey.add(reduced)
            by_rank[reduced.rank].append(file)
        if progress is not None:
            progress(done, len(files) + count)
    if len(by_rank) <= MIN_RANKS_HELD:  # These are separate runs, or a job with many restarts.
        return files, None
    chosen = survey.choose(max(count * len(by_rank) // len(files), MIN_RANKS_HELD))
    unread = survey.unread(chosen)
    kept = [*unreadable, *(file for rank in chosen for file in by_rank[rank])]
    return sorted(kept), unread if unread.ranks else None


def _reduce(file: Path, step_on: str | None) -> Reduced | None:
    with contextlib.suppress(StepprofError), explaining_failure(file):
        if len(timeline := assemble_outline(read_contents(file), step_on)):
            return reduce_rank(timeline)
    return None


def _reduce_in_parallel(
    files: list[Path], step_on: str | None
) -> Iterator[tuple[Path, Reduced | None]]:
    count = min(core_count(), MAX_PROCESSES)
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1"}
    environment.pop("STEPPROF_RUN", None)
    command = [sys.executable, "-m", __name__]
    with contextlib.ExitStack() as stack:
        outputs = []
        for first in range(count):
            child = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment
            )
            stack.enter_context(child)
            stack.callback(child.kill)
            assert child.stdin is not None and child.stdout is not None
            with child.stdin:
                pickle.dump((files[first::count], step_on), child.stdin)
            outputs.append(child.stdout)
        for index, file in enumerate(files):
            try:
                yield file, pickle.load(outputs[index % count])
            except (EOFError, pickle.UnpicklingError) as error:
                raise StepprofError(f"the process that was reading {file} has died") from error


def _serve() -> None:
    files, step_on = pickle.load(sys.stdin.buffer)
    for file in files:
        pickle.dump(_reduce(file, step_on), sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve()
