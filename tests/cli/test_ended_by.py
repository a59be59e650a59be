"""A crash or a signal is the report's first line."""

import sys

import pytest

from stepprof import analyze
from stepprof.recording.failures import write_failure
from stepprof.render.printable import RENDERERS
from tests.recording.writing import FakeRun
from tests.support import call, report_of, stepprof, write_script

LOOP = """
import os, signal, sys, time, stepprof
def train(ending):
    with stepprof.profile() as prof:
        for step in prof.steps(range(30)):
            time.sleep(0.002)
            if step == 20:
                prof.report()  # This writes the steps so far, which a kill would lose.
                exec(ending)
"""
SECRET = "ValueError(''.join(['hunter', '2']))"


def first_line(result):
    return result.stderr.rpartition("\nA normal step takes")[0].splitlines()[-1]


@pytest.mark.parametrize(
    ("ending", "status", "name", "said"),
    [
        (f"raise {SECRET}", 1, "ValueError", "crashed with ValueError"),
        ("sys.exit(3)", 3, "SystemExit", "exited with status 3 (SystemExit)"),
        ("os._exit(4)", 4, "exit status 4", "failed with exit status 4"),
        ("os.kill(os.getpid(), signal.SIGKILL)", -9, "SIGKILL", "was ended by SIGKILL"),
    ],
)
def test_under_run(tmp_path, ending, status, name, said):
    script = write_script(tmp_path, f"{LOOP}train({ending!r})")
    result = stepprof("run", "-o", "out", script, cwd=tmp_path)
    assert result.returncode == status and "No stalls" not in result.stderr
    assert first_line(result).startswith(f"The program {said}.")
    report = analyze(tmp_path / "out")
    assert report.to_dict()["ended_by"] == name and "still going" not in repr(report)
    assert all("hunter2" not in render(report) for render in RENDERERS.values())


def test_in_a_block(tmp_path):
    script = write_script(
        tmp_path, f"{LOOP}try: train({'raise ' + SECRET!r})\nexcept Exception: pass"
    )
    result = call([sys.executable, script], cwd=tmp_path)
    assert result.stderr.lstrip().startswith(
        "The program crashed with ValueError. Its last recorded"
    )
    assert report_of(tmp_path / "stepprof-runs")["ended_by"] == "ValueError"


@pytest.mark.parametrize("options", [(), ("--steps", 12)])
def test_an_error_that_the_program_outlives_is_no_crash(tmp_path, options):
    outlive = (
        "def test():\n    try: train('1 / 0')\n    except Exception:\n"
        "        sys.last_type, sys.last_value, sys.last_traceback = sys.exc_info()\ntest()"
    )
    result = stepprof(
        "run", *options, "-o", "out", write_script(tmp_path, LOOP + outlive), cwd=tmp_path
    )
    assert result.returncode == 0 and report_of(tmp_path / "out")["ended_by"] is None


RANKS = """
import os, signal, sys, time, torch, stepprof
torch.distributed.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(400):
    model(torch.ones(2, 4)).sum().backward()
    optimizer.step()
    time.sleep(0.02)
    if step == 100 and torch.distributed.get_rank() == 1:
        exec(sys.argv[1])
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ending", "name"), [("1 / 0", "ZeroDivisionError"), ("os.kill(os.getpid(), 9)", "SIGKILL")]
)
def test_under_torchrun_the_rank_that_failed_first_is_named(tmp_path, ending, name):
    launcher = (
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    )
    result = stepprof(
        "run", "-o", "out", *launcher, write_script(tmp_path, RANKS), ending, cwd=tmp_path
    )
    assert first_line(result).startswith("Rank 1 ") and name in first_line(result)
    assert report_of(tmp_path / "out")["ended_by"] == name


def job(folder, *exits):
    """Each exit is an error and its time, or None for a rank that was killed."""
    for rank, each in enumerate(exits):
        run = FakeRun(folder, f"rank{rank}.stepprof", rank=rank, world_size=len(exits))
        work = run.stack(("train.py", 10, "main"))
        for _ in range(20):
            run.step((work, 0.03))
        if each is not None:
            run.writer.note("exit", *each, 100 + rank)
        run.finish()
    return folder


@pytest.mark.parametrize(
    ("exits", "said"),
    [
        ([("KeyError", 6.0), ("OSError", 5.0)], "Rank 1 crashed with OSError."),
        ([("RuntimeError", 5.0), ("OSError", 6.0)], "Rank 1 crashed with OSError."),
        ([("RuntimeError", 5.0), ("RuntimeError", 6.0)], "Rank 0 crashed with RuntimeError."),
    ],
)
def test_of_several_ranks_the_cause_is_named_and_not_its_consequence(tmp_path, exits, said):
    assert repr(analyze(job(tmp_path, *exits))).startswith(said)


def test_a_killed_rank_comes_before_the_error_of_its_peer(tmp_path):
    write_failure(str(job(tmp_path, ("RuntimeError", 5.0), None)), -11, rank=1)
    write_failure(str(tmp_path), 1)
    report = analyze(tmp_path)
    assert report.to_dict()["ended_by"] == "SIGSEGV"
    for render in (RENDERERS[".txt"], RENDERERS[".md"], RENDERERS[".html"]):
        before, _, after = render(report).partition("A normal step takes")
        assert "Rank 1 was ended by SIGSEGV." in before and "No stalls" not in after
