"""Ranks that never talk to each other must still agree on a folder."""

import json
import os

import pytest

from stepprof.capture import launch
from tests.support import stepprof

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


@pytest.mark.parametrize("namespace", [{"PMIX_NAMESPACE": "job@1"}, {}])
def test_only_mpirun_s_remote_ranks_have_a_slurm_step(join, namespace):
    job = {"SLURM_JOB_ID": "7", **namespace}
    local = join(0, {**job, "OMPI_COMM_WORLD_RANK": "0"})
    assert join(1, {**job, "OMPI_COMM_WORLD_RANK": "1", "SLURM_STEP_ID": "0"}) == local


@pytest.mark.parametrize(
    "other", [{"SLURM_STEP_ID": "1"}, {"PMIX_NAMESPACE": "job@2", "OMPI_COMM_WORLD_RANK": "1"}]
)
def test_two_jobs_in_one_allocation_stay_apart(join, other):
    assert join(0, SLURM) != join(1, {**SLURM, **other})


def test_torchrun_s_options_may_be_variables(join):
    def node(rank, *options):
        variables = {"PET_NNODES": "2", "PET_NODE_RANK": str(rank), "PET_MASTER_PORT": "29500"}
        return join(0, variables, ["torchrun", *options, "train.py"], 1)

    assert node(0) == node(1)
    assert node(0, "--nnodes=1") != node(1, "--nnodes=1")
    assert node(0, "--master-port", "1") != node(1)


def by_option(option):
    def start(join, master, node):
        words = ["torchrun", "--nnodes=2", f"--node_rank={node}", option.format(master)]
        return join(0, {}, words, 1)

    return start


def by_variables(join, master, rank):
    return join(rank, {**ADDRESS, "MASTER_ADDR": master})


@pytest.mark.parametrize(
    "start",
    [
        by_variables,
        *map(by_option, ["--master_addr={}", "--rdzv-endpoint={}:29400", "--main_process_ip={}"]),
    ],
)
def test_two_jobs_differ_by_their_master(join, start):
    a0, b0, b1, a1 = (start(join, *each) for each in [("a", 0), ("b", 0), ("b", 1), ("a", 1)])
    assert a0 == a1 != b0 == b1
    assert start(join, "a", 1) == start(join, "a", 0) not in (a0, b0)

    # The master's own machine may know it under another name, whichever starts first.
    assert start(join, "localhost", 0) == start(join, "a", 1)
    assert start(join, "b", 1) == start(join, "127.0.0.1", 0)


def test_a_rank_that_is_restarted_for_another_s_failure_stays_in_the_folder(join, monkeypatch):
    def worker(rank, agent, session, count=0):
        monkeypatch.setattr(os, "getsid", lambda _: session)
        variables = {
            "TORCHELASTIC_RUN_ID": "abc",
            "TORCHELASTIC_RESTART_COUNT": str(count),
            "TORCHELASTIC_ERROR_FILE": f"/logs/{agent}/attempt_{count}/0/error.json",
            "LOCAL_RANK": "0",
        }
        return join(rank, variables)

    first = {worker(0, "a", 10), worker(1, "b", 20), worker(0, "a", 11), worker(1, "b", 21, 1)}
    second_block = {worker(0, "a", 11), worker(1, "b", 21, 1)}
    rerun = {worker(0, "c", 12), worker(1, "d", 22)}
    assert len(first) == len(second_block) == len(rerun) == 1
    assert len(first | second_block | rerun) == 3


def test_the_command_gives_each_job_one_folder(tmp_path):
    """Only the environment and the options matter, so a shell stands for the job."""
    mpi = {"SLURM_JOB_ID": "7", "OMPI_COMM_WORLD_SIZE": "2", "PMIX_NAMESPACE": "job@1"}
    pet = {"PET_NNODES": "2", "PET_MASTER_PORT": "29500"}
    nodes = [("a", 0), ("b", 0), ("b", 1), ("a", 1)]
    parts = [
        ({**mpi, "OMPI_COMM_WORLD_RANK": "0"}, ""),
        ({**mpi, "OMPI_COMM_WORLD_RANK": "1", "SLURM_STEP_ID": "0"}, ""),
        *(({**pet, "PET_NODE_RANK": node}, "") for node in "01"),
        *(({}, f"--nnodes 2 --node_rank {node} --master_addr {master}") for master, node in nodes),
    ]
    show, folders = ["run", "-q", "--", "sh", "-c", 'echo "$STEPPROF_RUN"', "sh"], []
    for variables, options in parts:
        result = stepprof(*show, *options.split(), cwd=tmp_path, env=variables)
        folders.append(json.loads(result.stdout)["run_folder"])
    assert [folders.index(each) for each in folders] == [0, 0, 2, 2, 4, 5, 5, 4]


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
