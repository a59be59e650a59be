"""What a launcher's environment says of this process's place in a job."""

import os
import zlib

from stepprof.recording import folders

_RANK_VARIABLES = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)
_JOB_VARIABLES = (
    "SLURM_JOB_ID",
    "SLURM_STEP_ID",
    "TORCHELASTIC_RUN_ID",
    "PMIX_NAMESPACE",
    "MASTER_ADDR",
    "MASTER_PORT",
    "WORLD_SIZE",
)


def ranks_from_environment() -> tuple[int, int]:
    for rank_name, size_name in _RANK_VARIABLES:
        rank, size = os.environ.get(rank_name, ""), os.environ.get(size_name, "")
        if rank.isdigit() and size.isdigit():
            return int(rank), int(size)
    return 0, 1


def restart_count() -> int:
    count = os.environ.get("TORCHELASTIC_RESTART_COUNT", "")
    return int(count) if count.isdigit() else 0


def new_run_folder(out: str, rank: int, world_size: int) -> str:
    if world_size == 1:
        return folders.create_run_folder(out)
    return folders.join_job_folder(out, _job_key(), f"{rank}.{restart_count()}")


def _job_key() -> str:
    """The same in every rank of a job. It reveals none of the values that it is made from."""
    names: tuple[str, ...] = _JOB_VARIABLES
    if os.environ.get("TORCHELASTIC_RUN_ID", "none") != "none":  # the port changes on a restart
        names = names[:3]
    return f"{zlib.crc32(repr([os.environ.get(name) for name in names]).encode()):08x}"
