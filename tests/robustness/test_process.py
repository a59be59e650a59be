"""Programs that treat their process roughly."""

import random
import subprocess
import sys
import time

import pytest

import stepprof as api
from tests.support import STEPPROF, call, environment, stepprof, write_script

LOOP = """
    import os, time, stepprof
    with stepprof.profile(quiet=True) as prof:
        for step in prof.steps(range({steps})):
            time.sleep(0.002)
            {body}
    {after}
"""


def loop(folder, body, after="", steps=30):
    return write_script(folder, LOOP.format(body=body, after=after, steps=steps))


def count_steps(folder):
    return api.analyze(folder / "stepprof-runs").steps.count


def test_files_opened_after_closing_every_descriptor_stay_the_program_s(tmp_path):
    body = (
        "if step == 10: os.closerange(3, 4096); files = [open(f'{n}.txt', 'w') for n in range(9)]"
    )
    script = loop(tmp_path, body, after="for file in files: file.write('mine'); file.close()")
    result = call([sys.executable, script], cwd=tmp_path, env={"STEPPROF_DEBUG": ""})
    assert result.returncode == 0, result.stderr
    assert [path.read_bytes() for path in tmp_path.glob("*.txt")] == [b"mine"] * 9
    (warning,) = result.stderr.splitlines()
    assert "training goes on" in warning
    assert count_steps(tmp_path) == 10


def test_an_exit_that_skips_all_clean_up(tmp_path):
    result = stepprof("run", loop(tmp_path, "if step == 20: os._exit(5)"), cwd=tmp_path)
    assert result.returncode == 5
    assert "20 steps in" in result.stderr


@pytest.mark.parametrize("command", [[sys.executable], [*STEPPROF, "run"]], ids=["block", "run"])
def test_a_change_of_directory_does_not_move_the_recording(tmp_path, command):
    script = loop(tmp_path, "os.makedirs('deeper'); os.chdir('deeper')")
    result = call([*command, script.name], cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert count_steps(tmp_path) == 30


@pytest.mark.parametrize("seed", range(4))
def test_a_kill_at_any_moment_keeps_the_steps_that_ended(tmp_path, seed):
    script = loop(tmp_path, "print(step, flush=True)", steps=10**6)
    with subprocess.Popen(
        [sys.executable, script], cwd=tmp_path, env=environment(), stdout=subprocess.PIPE
    ) as process:
        process.stdout.readline(), process.stdout.readline()
        time.sleep(random.Random(seed).uniform(0, 0.7))
        process.kill()
        started = 2 + len(process.stdout.readlines())
    # Where writes are slow, steps wait for the next flush: at most a second's worth.
    assert max(started - 500, 1) <= count_steps(tmp_path) <= started
