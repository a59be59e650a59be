"""`stepprof run --steps`."""

import sys
from pathlib import Path

import pytest

from stepprof.api.sources import load
from stepprof.launcher import processes
from tests.replay.launching import LOCAL_ONLY
from tests.support import free_port, stepprof, write_script

PROGRAM = Path(__file__).parent / "programs/endless.py"
slow = pytest.mark.slow


def run_steps(folder, count, *command):
    result = stepprof("run", "--steps", count, "-o", "out", *command, cwd=folder, env=LOCAL_ONLY)
    assert result.returncode == 0, result.stderr
    assert f"{count} steps in" in result.stderr and "Traceback" not in result.stderr
    lines = result.stdout.splitlines()
    assert "went on" not in lines
    pids = [int(line.split()[1]) for line in lines if line.startswith("pid")]
    assert not [pid for pid in pids if processes.is_running(processes.fields(pid))]
    return lines, result.stderr


def test_the_program_cleans_up_and_no_process_is_left(tmp_path):
    lines, errors = run_steps(tmp_path, 25, PROGRAM, "with_workers")
    assert lines.count("update") == 25 and lines[-2:] == ["cleaned up", "at exit"]
    assert sum(line.startswith("pid") for line in lines) == 3
    assert "stepprof:" not in errors and "killed" not in errors


@slow
@pytest.mark.parametrize("shape", ["prepared", "sampling", "on_a_thread", "beside_an_actor"])
def test_exactly_so_many_steps_are_made(tmp_path, shape):
    lines, errors = run_steps(tmp_path, 10, PROGRAM, shape)
    assert lines.count("update") == 10
    assert "stepprof:" not in errors


@slow
def test_a_loop_that_catches_the_exit_is_ended_when_it_next_comes_round(tmp_path):
    lines, errors = run_steps(tmp_path, 10, PROGRAM, "catching")
    assert lines.count("update") == 11 and "stepprof:" not in errors


@slow
def test_a_program_that_cannot_end_is_ended(tmp_path):
    lines, errors = run_steps(tmp_path, 10, PROGRAM, "hanging")
    assert lines.count("update") == 10 and "is still running" in errors


@slow
def test_all_ranks_end(tmp_path):
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node", 2, "--master-port", free_port()]
    lines, errors = run_steps(tmp_path, 15, *torchrun, PROGRAM, "as_rank")
    assert lines.count("update") == 30 and "stepprof:" not in errors
    assert [(len(each), each.finished) for each in load(tmp_path / "out").timelines] == [
        (15, True)
    ] * 2


@pytest.mark.parametrize(
    "loop",
    [
        "for _ in prof.steps(range(99)): work()",
        "for _ in range(99): work(); prof.step()",
        "for _ in range(99): prof.step(); work()",
    ],
)
def test_marked_steps_count(tmp_path, loop):
    script = f"""
        import stepprof, time
        def work():
            time.sleep(0.1)
            print("update")
        with stepprof.profile() as prof:
            {loop}
        print("went on")
    """
    lines, _ = run_steps(tmp_path, 5, write_script(tmp_path, script))
    assert lines == ["update"] * 5


def test_a_program_that_ends_sooner_keeps_its_status(tmp_path):
    result = stepprof("run", "--steps", 5, "--", sys.executable, "-c", "exit(3)", cwd=tmp_path)
    assert result.returncode == 3


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--steps", "0"], "number of steps"),
        (["--steps", "1.5"], "number of steps"),
        (["--steps", "5", "-o", "train.py/runs"], "cannot write"),
    ],
)
def test_bad_input_starts_nothing(tmp_path, options, words):
    result = stepprof("run", *options, write_script(tmp_path, "print('ran')"), cwd=tmp_path)
    assert (result.returncode, result.stdout) == (2, "")
    assert len(result.stderr.splitlines()) == 1 and words in result.stderr
