"""Where recordings go: `OUT/RUN/FILE`, with a folder for each run and a file for each process."""

import contextlib
import itertools
import os
import time

from stepprof.recording.format import SUFFIX

DEFAULT_OUT = "stepprof-runs"
JOB_PREFIX = "job-"
RUN_MARKER = ".run"  # tells a run that recorded nothing from any other empty folder
# These say why a run has no steps. The launcher sets the first, and capture clears it on loading.
NOT_LOADED_MARK = ".not-loaded"
CRASHED_MARK = ".crashed"
# With these, the processes of `run --steps` tell each other and the launcher how far they are.
LEARNS_MARK = ".learns"
ENOUGH_MARK = ".enough-steps."  # The rank follows.


def create_run_folder(out: str) -> str:
    os.makedirs(out, exist_ok=True)
    name = time.strftime("run-%Y%m%d-%H%M%S")
    for attempt in itertools.count(1):
        folder = os.path.join(out, name if attempt == 1 else f"{name}-{attempt}")
        try:
            os.mkdir(folder)
        except FileExistsError:
            continue
        break
    open(os.path.join(folder, RUN_MARKER), "x").close()
    return folder


def join_job_folder(out: str, job: str, member: str, abandoned_s: float | None = None) -> str:
    """The folder that ranks started apart share, without their talking to each other.

    Each takes the job's newest folder unless it has been in it, or nobody has written there for
    `abandoned_s`. So a rerun gets a new one.
    """
    os.makedirs(out, exist_ok=True)
    prefix = f"{JOB_PREFIX}{job}-"
    endings = [name[len(prefix) :] for name in os.listdir(out) if name.startswith(prefix)]
    newest = max((int(ending) for ending in endings if ending.isdecimal()), default=1)
    for attempt in itertools.count(newest):
        folder = os.path.join(out, f"{prefix}{attempt}")
        os.makedirs(folder, exist_ok=True)
        if abandoned_s and attempt == newest and time.time() - last_write(folder) > abandoned_s:
            continue
        try:
            os.close(os.open(os.path.join(folder, f".{member}"), os.O_CREAT | os.O_EXCL, 0o666))
        except FileExistsError:
            continue
        break
    open(os.path.join(folder, RUN_MARKER), "a").close()
    return folder


def set_mark(folder: str, mark: str) -> None:
    """A mark only improves a message, so a failure is harmless."""
    with contextlib.suppress(OSError):
        open(os.path.join(folder, mark), "ab").close()


def clear_mark(folder: str, mark: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(os.path.join(folder, mark))


def ranks_with_enough(folder: str) -> int:
    try:
        return sum(name.startswith(ENOUGH_MARK) for name in os.listdir(folder))
    except OSError:
        return 0


def is_job_folder(folder: str) -> bool:
    return os.path.basename(folder).startswith(JOB_PREFIX) and os.path.isdir(folder)


def last_write(folder: str) -> float:
    return max([os.path.getmtime(folder), *(each.stat().st_mtime for each in os.scandir(folder))])


def process_file(folder: str, rank: int) -> str:
    # The random part keeps apart equal pids on different machines.
    return os.path.join(folder, f"rank{rank}-{os.getpid()}-{os.urandom(2).hex()}{SUFFIX}")
