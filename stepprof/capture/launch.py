"""What a launcher says of this process's place in a job, and the folder that the job shares."""

import os
import platform
import time
import zlib
from collections.abc import Sequence

from stepprof.recording import folders

_RANK_VARIABLES = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
    ("SLURM_PROCID", "SLURM_NTASKS"),
)
# The options of torchrun, accelerate and OneFlow's launcher that span machines.
_NODE_COUNT = ("nnodes", "num_machines")
_NODE_RANK = ("node_rank", "machine_rank")
_MEETING_POINT = ("master_port", "main_process_port", "rdzv_id")
# A job that only an address names is over once its folder has been left alone for this long.
ABANDONED_S = 300.0
QUIET_S, MAX_WAIT_S = 0.7, 5.0  # a live rank writes twice a second


def ranks_from_environment() -> tuple[int, int]:
    for rank_name, size_name in _RANK_VARIABLES:
        if size_name == "SLURM_NTASKS" and os.environ.get("ENVIRONMENT") == "BATCH":
            continue  # the batch script itself has these too, and is no rank
        rank, size = os.environ.get(rank_name, ""), os.environ.get(size_name, "")
        if rank.isdigit() and size.isdigit():
            return int(rank), int(size)
    return 0, 1


def restart_count() -> int:
    counts = (os.environ.get(f"{name}_RESTART_COUNT", "") for name in ("TORCHELASTIC", "SLURM"))
    return sum(int(count) for count in counts if count.isdigit())


def new_run_folder(out: str, rank: int, world_size: int, command: Sequence[str] = ()) -> str:
    """`command` may be a launcher that starts this machine's share of a job."""
    member, identity = f"{rank}.{restart_count()}", _job_identity()
    if world_size > 1:
        address = [os.environ.get("MASTER_ADDR"), os.environ.get("MASTER_PORT"), world_size]
    elif _option(command, _NODE_COUNT) not in (None, "1", "1:1"):
        member = f"node.{_option(command, _NODE_RANK) or platform.node()}"
        address, identity = [_option(command, [name]) for name in _MEETING_POINT], []
    else:
        return folders.create_run_folder(out)
    # A checksum reveals none of the values that it is made from.
    job = f"{zlib.crc32(repr(identity or address).encode()):08x}"
    return folders.join_job_folder(out, job, member, None if identity else ABANDONED_S)


def wait_for_ranks(folder: str) -> None:
    """Give ranks that were started apart a moment to end, before the first reports on all."""
    deadline = time.monotonic() + MAX_WAIT_S
    written = None
    while folders.is_job_folder(folder) and time.monotonic() < deadline:
        before, written = written, folders.last_write(folder)
        if written == before:
            return
        time.sleep(QUIET_S)


def _job_identity() -> list[str | None]:
    """What every rank of a job has and no other job has, where the launcher gives such a thing.

    The address is no part of it: it changes when the job restarts.
    """
    get = os.environ.get
    run_id = get("TORCHELASTIC_RUN_ID", "none")
    if run_id != "none":
        return [get("SLURM_JOB_ID"), run_id]
    log_folder, found, _ = get("TORCHELASTIC_ERROR_FILE", "").partition("attempt_")
    if found and get("LOCAL_WORLD_SIZE") == get("WORLD_SIZE"):  # each machine has its own
        return [log_folder]
    if "SLURM_JOB_ID" in os.environ and "RANK" not in os.environ:
        return [get("SLURM_JOB_ID"), get("SLURM_STEP_ID")]
    return [get("PMIX_NAMESPACE")] if "PMIX_NAMESPACE" in os.environ else []


def _option(command: Sequence[str], names: Sequence[str]) -> str | None:
    for word, following in zip(command, [*command[1:], ""], strict=False):
        name, _, value = word.partition("=")
        if name.startswith("--") and name[2:].replace("-", "_") in names:
            return value or following
    return None
