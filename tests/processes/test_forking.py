"""A fork looks like a new process to its program, and is used only where that is so."""

import json
import os
import subprocess
import sys

import pytest

from tests.processes import forking
from tests.support import STEPPROF, call, write_script

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="forks need Linux")

DESCRIBES_ITSELF = """
    import sys
    is_fork = "torch" in sys.modules
    has_stepprof = "stepprof" in sys.modules
    import atexit, json, os, signal
    facts = {
        "arguments": [sys.argv, sys.orig_argv],
        "main": [__name__, __file__, __spec__ and __spec__.name],
        "path": [sys.path[0], sorted(set(sys.path))],
        "folder": os.getcwd(),
        "variables": sorted(os.environ),
        "input": input(),
        "descriptors": len(os.listdir("/proc/self/fd")),
        "blocked": sorted(signal.pthread_sigmask(signal.SIG_BLOCK, [])),
        "has_stepprof": has_stepprof,
        "is_child_of_test": os.getppid() == int(sys.argv[1]),
    }
    atexit.register(lambda: print(json.dumps([is_fork, facts])))
    sys.exit(7)
"""


@pytest.fixture(autouse=True)
def _needs_forks(request):
    pytest.importorskip("torch")
    if request.config.getoption("--fresh"):
        pytest.skip("forks are turned off")


def describe(folder, *command, **options):
    write_script(folder, DESCRIBES_ITSELF)
    result = call([*command, os.getpid()], cwd=folder, input="typed\n", **options)
    assert (result.returncode, result.stderr) == (7, "")
    return json.loads(result.stdout)


@pytest.mark.parametrize("program", [["train.py"], ["-m", "train"]], ids=["script", "module"])
@pytest.mark.parametrize("start", [[sys.executable], [*STEPPROF, "run", "-q"]], ids=["own", "run"])
def test_a_program_finds_the_same_in_a_fork(tmp_path, monkeypatch, start, program):
    is_fork, forked = describe(tmp_path, *start, *program)
    monkeypatch.setattr(subprocess, "Popen", forking.FreshPopen)
    assert is_fork and describe(tmp_path, *start, *program) == [False, forked]


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        (["-u"], {}),
        ([], {"env": {"OMP_NUM_THREADS": "7"}}),
        ([], {"env": {"PYTHONPATH": "library"}}),
        ([], {"preexec_fn": os.getpid}),
        ([], {"start_new_session": True}),
    ],
)
def test_a_start_that_a_fork_cannot_imitate_is_fresh(tmp_path, flags, options):
    is_fork, _ = describe(tmp_path, sys.executable, *flags, "train.py", **options)
    assert not is_fork


def test_a_forked_launcher_starts_such_a_program_afresh(tmp_path):
    is_fork, facts = describe(
        tmp_path, *STEPPROF, "run", "-q", "--", sys.executable, "-u", "train.py"
    )
    assert not is_fork and facts["has_stepprof"]


@pytest.mark.fresh
def test_a_marked_test_gets_no_fork(tmp_path):
    is_fork, _ = describe(tmp_path, sys.executable, "train.py")
    assert not is_fork


def test_one_call_can_ask_for_no_fork(tmp_path):
    is_fork, _ = describe(tmp_path, sys.executable, "train.py", fresh=True)
    assert not is_fork


def test_each_fork_draws_its_own_random_numbers(tmp_path):
    draws = "random.random(), numpy.random.rand(), torch.rand(1, dtype=float).item()"
    script = write_script(tmp_path, f"import random, numpy, torch; print({draws})")
    first, second = (call([sys.executable, script]).stdout.split() for _ in range(2))
    assert len({*first, *second}) == 6
