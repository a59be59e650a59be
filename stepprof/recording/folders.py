"""Where recordings go: `OUT/RUN/FILE`, with a folder for each run and a file for each process."""

import itertools
import os
import time

from stepprof.recording.format import SUFFIX

DEFAULT_OUT = "stepprof-runs"
RUN_MARKER = ".run"  # tells a run that recorded nothing from any other empty folder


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


def join_job_folder(out: str, job: str, member: str) -> str:
    """The folder that ranks started apart share, without their talking to each other.

    Each takes the job's first folder that it has not been in, so a rerun gets a new one.
    """
    for attempt in itertools.count(1):
        folder = os.path.join(out, f"job-{job}-{attempt}")
        os.makedirs(folder, exist_ok=True)
        try:
            os.close(os.open(os.path.join(folder, f".{member}"), os.O_CREAT | os.O_EXCL, 0o666))
        except FileExistsError:
            continue
        break
    return folder


def process_file(folder: str, rank: int) -> str:
    # The random part keeps apart equal pids on different machines.
    return os.path.join(folder, f"rank{rank}-{os.getpid()}-{os.urandom(2).hex()}{SUFFIX}")
