"""Ranks that never talk to each other must still agree on a folder."""

import os

import pytest

from stepprof.capture import launch

SLURM = {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0"}
ADDRESS = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29500"}


@pytest.fixture
def join(tmp_path, monkeypatch):
    def join(rank, variables, command=(), world_size=2):
        monkeypatch.setattr(os, "environ", variables)
        return launch.new_run_folder(str(tmp_path), rank, world_size, command)

    return join


@pytest.mark.parametrize("job", [SLURM, ADDRESS, {}])
def test_ranks_share_a_folder_and_a_rerun_gets_another(join, job):
    first, second = ({join(rank, job) for rank in order} for order in ([0, 1], [1, 0]))
    assert len(first) == len(second) == 1
    assert first != second


def test_two_jobs_at_once_stay_apart(join):
    other = {**SLURM, "SLURM_JOB_ID": "8"}
    assert join(0, SLURM) != join(1, other)


def test_a_rank_that_never_started_does_not_go_back_to_the_failed_run(join):
    failed = join(0, ADDRESS)
    assert join(0, ADDRESS) == join(1, ADDRESS) != failed

    abandoned = join(0, ADDRESS)
    for path in [abandoned, *os.scandir(abandoned)]:
        os.utime(path, (0, 0))
    assert join(1, ADDRESS) == join(0, ADDRESS) != abandoned


def test_a_restart_stays_in_the_folder_though_the_port_changes(join):
    job = {**ADDRESS, "TORCHELASTIC_RUN_ID": "abc"}
    again = {**job, "MASTER_PORT": "29501", "TORCHELASTIC_RESTART_COUNT": "1"}
    assert join(0, job) == join(0, again)


def test_the_launchers_of_two_machines_share_a_folder(join):
    def launcher(node):
        return ["torchrun", "--nnodes", "2", f"--node-rank={node}", "--master_port=1", "train.py"]

    assert join(0, {}, launcher(0), 1) == join(0, {}, launcher(1), 1)
    alone = ["torchrun", "--nnodes=1", "train.py"]
    assert join(0, {}, alone, 1) != join(0, {}, alone, 1)


@pytest.mark.parametrize(
    ("variables", "place"),
    [
        ({"RANK": "3", "WORLD_SIZE": "8", "SLURM_PROCID": "0", "SLURM_NTASKS": "2"}, (3, 8)),
        ({"SLURM_PROCID": "1", "SLURM_STEP_NUM_TASKS": "2", "ENVIRONMENT": "BATCH"}, (1, 2)),
        ({"SLURM_PROCID": "0", "SLURM_NTASKS": "8", "ENVIRONMENT": "BATCH"}, (0, 1)),
        ({"RANK": "", "WORLD_SIZE": "two"}, (0, 1)),
    ],
)
def test_the_environment_gives_the_rank(monkeypatch, variables, place):
    monkeypatch.setattr(os, "environ", variables)
    assert launch.ranks_from_environment() == place
