"""Where recordings go: `OUT/RUN/FILE`, with a folder for each run and a file for each process."""

import contextlib
import itertools
import os
import time
from typing import NamedTuple

from stepprof.recording.format import SUFFIX

DEFAULT_OUT = "stepprof-runs"
JOB_PREFIX = "job-"
RUN_MARKER = ".run"  # tells a run that recorded nothing from any other empty folder
# These say why a run has no steps. The launcher sets the first, and capture clears it on loading.
NOT_LOADED_MARK = ".not-loaded"
CRASHED_MARK = ".crashed"
# With this, a rank of `run --steps` tells the other machines that it has made its steps.
ENOUGH_MARK = ".enough-steps."  # The rank follows.
KERNEL_TRACE_SUFFIX = ".kernels.json.gz"
_MASTER_MARK = ".master"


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


class Member(NamedTuple):
    """A rank, or the launcher of one machine's ranks."""

    name: str
    master: str = ""  # It is empty where the name that the others have for the master is unknown.
    agent: str = ""  # The launcher that restarts this rank.
    start: str = ""  # It differs each time that the agent does so.


def join_job_folder(out: str, job: str, member: Member, abandoned_s: float | None = None) -> str:
    """The folder that ranks started apart share, without their talking to each other.

    Each takes the newest folder of its job and master, unless it has been in it, or nobody has
    written there for `abandoned_s`. So a rerun gets a new one.
    """
    os.makedirs(out, exist_ok=True)
    prefix = f"{JOB_PREFIX}{job}-"
    endings = [name[len(prefix) :] for name in os.listdir(out) if name.startswith(prefix)]
    numbers = sorted((int(ending) for ending in endings if ending.isdecimal()), reverse=True)
    stem = os.path.join(out, prefix)
    newest = next((n for n in numbers if _has_master(f"{stem}{n}", member.master)), 1)
    for number in itertools.count(newest):
        folder = f"{stem}{number}"
        os.makedirs(folder, exist_ok=True)
        if abandoned_s and number in numbers and time.time() - last_write(folder) > abandoned_s:
            continue
        if _has_master(folder, member.master) and _enter(folder, member):
            break
    open(os.path.join(folder, RUN_MARKER), "a").close()
    return folder


def _enter(folder: str, member: Member) -> bool:
    is_first_visit = _claim(folder, f".{member.name}")
    if member.agent:
        # An agent whose workers did not fail restarts them under the same count, and so name.
        agent = f".agent.{member.agent}"
        if not (is_first_visit or os.path.exists(os.path.join(folder, agent))):
            return False
        set_mark(folder, agent)
        is_first_visit = _claim(folder, f"{agent}.{member.start}")
    if is_first_visit and member.master:
        _claim(folder, _MASTER_MARK, member.master)
    return is_first_visit and _has_master(folder, member.master)


def _has_master(folder: str, master: str) -> bool:
    """Also true if one of the two is unknown."""
    with contextlib.suppress(OSError), open(os.path.join(folder, _MASTER_MARK)) as file:
        return not master or file.read() in ("", master)
    return True


def _claim(folder: str, mark: str, text: str = "") -> bool:
    """False if another process was first."""
    try:
        with open(os.path.join(folder, mark), "x") as file:
            file.write(text)
    except FileExistsError:
        return False
    return True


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


def kernel_trace_name(rank: int) -> str:
    return process_file("", rank).removesuffix(SUFFIX) + KERNEL_TRACE_SUFFIX
