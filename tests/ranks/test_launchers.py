"""Real gloo ranks on the loopback interface, started in each of the usual ways."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests import support

pytest.importorskip("torch")

PROGRAM = Path(__file__).parent / "programs" / "train_ddp.py"
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo"}


def record(folder, *command, env=None):
    env = {**LOOPBACK, **(env or {})}
    result = support.stepprof("run", "-o", "runs", "--", *command, cwd=folder, env=env)
    assert result.returncode == 0, result.stderr
    assert "stepprof:" not in result.stderr, result.stderr
    return {**support.report_of(folder / "runs"), "text": result.stderr, "stdout": result.stdout}


def stalls(report):
    """A busy test machine may truly make a rank late or every exchange slow, but has no rhythm."""
    found = [f for f in support.alarms(report) if f["cause"] != "straggler" or f["site"]]
    found = [f for f in found if (f["cause"], f["pattern"]) != ("communication", "every_step")]
    found = [f for f in found if f["pattern"] != "sporadic" or f["lost_s"] > 0.5]
    return {(f["rank"], f["cause"], f["period"], f["site"] and f["site"]["line"]) for f in found}


def assert_rank_1_stalls(report):
    assert report["source"]["ranks"] == [0, 1]
    assert stalls(report) == {(1, "user_code", 10, support.line_of(PROGRAM, "stall"))}, report


@pytest.mark.also_live
def test_torchrun_gives_each_stall_its_rank_period_and_line(run_of):
    report = run_of("ranks/mixed")
    assert (report["steps"]["count"], report["notes"]) == (90, [])
    assert stalls(report) == {
        (1, "user_code", 10, support.line_of(PROGRAM, "stall")),
        (0, "user_code", 13, support.line_of(PROGRAM, "backward")),
        (0, "checkpoint", 20, support.line_of(PROGRAM, "save")),
    }
    assert sum(f["lost_s"] for f in report["findings"]) < report["steps"]["total_s"]
    assert "Every 10 steps: your code on rank 1" in report["text"]


def test_an_elastic_restart_is_reported(run_of):
    report = run_of("ranks/restart")
    assert_rank_1_stalls(report)
    # The kill comes just after a stall, and a long step is written at once.
    assert 90 + 55 <= report["steps"]["count"] <= 90 + 57
    assert any("restarted 1 time" in note for note in report["notes"])


@pytest.mark.slow
@pytest.mark.parametrize("through", ["run", "profile"])
def test_two_agents_count_their_restarts_apart_and_make_one_recording(tmp_path, through):
    program = PROGRAM.with_name("elastic.py")
    torchrun = f"""-m torch.distributed.run --nnodes 2 --max-restarts 2 --local-addr 127.0.0.1
        --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:{support.free_port()} --rdzv-id demo"""
    prefix = [*support.STEPPROF, "run", "-q", "-o", "runs", "--"] if through == "run" else []
    agents = [
        subprocess.Popen(
            [*prefix, sys.executable, *torchrun.split(), f"--node-rank={node}", program, through],
            cwd=tmp_path,
            env=support.environment(**LOOPBACK),
            stdout=subprocess.PIPE,
            text=True,
        )
        for node in range(2)
    ]
    counts = [agent.communicate(timeout=300)[0].split() for agent in agents]
    assert [agent.returncode for agent in agents] == [0, 0]
    assert sorted(counts) == [["0", "0"], ["0", "1"]]
    (_,) = (tmp_path / "runs").iterdir()
    report = support.report_of(tmp_path / "runs")
    assert report["source"]["ranks"] == [0, 1] and report["steps"]["count"] > 100 + 30
    assert stalls(report) == {(0, "user_code", 10, support.line_of(program, "stall"))}
    (note,) = report["notes"]
    assert "restarted 1 time" in note


def test_spawned_ranks_that_collect_in_turn(run_of):
    report = run_of("ranks/gc")
    finding = support.finding_for(report, "gc")
    assert (finding["rank"], finding["site"]["line"]) == (None, support.line_of(PROGRAM, "gc"))
    assert set(range(3, 90, 10)) <= set(finding["steps"])
    assert "same step on every rank" in finding["fix"]


def test_forked_ranks_show_a_straggler(run_of):
    report = run_of("ranks/straggler")
    assert stalls(report) == {(1, "straggler", None, support.line_of(PROGRAM, "steady"))}


@pytest.mark.slow
def test_recorded_ranks_train_the_same(tmp_path):
    report = record(tmp_path, sys.executable, PROGRAM, "fork", "steady")
    command = [sys.executable, PROGRAM, "fork", "nothing"]
    plain = support.call(command, cwd=tmp_path, env={**LOOPBACK, "RUN": "plain"})
    assert plain.stdout == report["stdout"] != ""


@pytest.mark.parametrize("through", [pytest.param("run", marks=pytest.mark.slow), "profile"])
def test_ranks_started_apart_share_a_recording(tmp_path, through):
    command = [sys.executable, str(PROGRAM), "given", "stall", "runs"]
    if through == "run":
        command = [*support.STEPPROF, "run", "-o", "runs", *command[1:-1]]
    job = {**LOOPBACK, "SLURM_JOB_ID": "7", "SLURM_NTASKS": "2"}
    options = {"cwd": tmp_path, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    ranks = [
        subprocess.Popen(command, env=support.environment(**job, SLURM_PROCID=rank), **options)
        for rank in "01"
    ]
    printed = [rank.communicate(timeout=300)[1].decode() for rank in ranks]
    assert ["your code on rank 1" in text for text in printed] == [True, False], printed
    assert "killed" not in printed[0]
    assert len(list((tmp_path / "runs").iterdir())) == 1
    assert_rank_1_stalls(support.report_of(tmp_path / "runs"))


@pytest.mark.slow
def test_accelerate_launches_ranks_into_one_recording(tmp_path):
    pytest.importorskip("accelerate")
    # Its launcher for several devices is the one that needs no MPI. It takes none here.
    launcher = [sys.executable, "-m", "accelerate.commands.launch", "--multi_gpu"]
    address = ["--main_process_ip=127.0.0.1", f"--main_process_port={support.free_port()}"]
    assert_rank_1_stalls(
        record(tmp_path, *launcher, "--num_processes=2", *address, PROGRAM, "given", "stall")
    )


@pytest.mark.cuda
def test_ranks_on_a_device(run_of):
    report = run_of("cuda/ranks")
    first = report["findings"][0]
    assert (first["rank"], first["cause"], first["period"]) == (1, "user_code", 10), report["text"]
    assert first["site"]["line"] == support.line_of(PROGRAM, "stall")
    assert not [f for f in support.alarms(report) if f["rank"] == 0], report["text"]


def test_a_helper_that_calls_a_model_is_not_taken_for_the_training(run_of):
    report = run_of("ranks/helper")
    assert report["steps"]["count"] == 20
    (note,) = report["notes"]
    assert "not ranks of one job" in note
    assert "(60 steps)" in note
