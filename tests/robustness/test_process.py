"""Programs that treat their process roughly."""

import random
import subprocess
import sys

import pytest

import stepprof as api
from tests.support import STEPPROF, call, environment, stepprof, write_script

pytestmark = pytest.mark.fresh

LOOP = """
    import os, time, stepprof
    with stepprof.profile(quiet=True) as prof:
        for step in prof.steps(range({steps})):
            time.sleep(0.002)
            {body}
    {after}
"""
# On a slow disk, steps wait in memory for the next flush, so a kill has something to lose.
PRINTS_ITS_STEP_STARTS = """
    import itertools, os, sys, time, stepprof
    if sys.argv[1] == "slow":
        os.write = lambda *given, write=os.write: (time.sleep(0.005), write(*given))[1]
    with stepprof.profile(quiet=True) as prof:
        for step in prof.steps(itertools.count()):
            print(time.monotonic(), flush=True)
            time.sleep(0.002)
"""


def loop(folder, body, after="", steps=30):
    return write_script(folder, LOOP.format(body=body, after=after, steps=steps))


def count_steps(folder):
    return api.analyze(folder / "stepprof-runs").steps.count


@pytest.mark.parametrize("listener", ["", "on_stall=print"])
def test_files_opened_after_closing_every_descriptor_stay_the_program_s(tmp_path, listener):
    """There are enough of them to get the numbers that stepprof had."""
    opening = "os.closerange(3, 4096); files = [open(f'{n}.txt', 'w') for n in range(600)]"
    closing = "for file in files: file.write('mine'); file.close()"
    script = loop(tmp_path, f"if step == 10: {opening}; time.sleep(0.6)", after=closing)
    script.write_text(script.read_text().replace("quiet=True", f"quiet=True, {listener}"))
    result = call([sys.executable, script], cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert [path.read_bytes() for path in tmp_path.glob("*.txt")] == [b"mine"] * 600
    assert len(result.stderr.splitlines()) == bool(listener), result.stderr
    assert count_steps(tmp_path) == 30


HANGS_ITS_DISK = """
    import os, sys, threading, time, stepprof
    may_answer, callers = threading.Event(), set()
    def hanging(original):
        def call(target, *arguments):
            name = os.path.realpath(f"/proc/self/fd/{target}") if type(target) is int else target
            if str(name).endswith(".stepprof"):
                callers.add(threading.get_ident())
                may_answer.wait()
            return original(target, *arguments)
        return call
    for name in sys.argv[1:]:
        setattr(os, name, hanging(getattr(os, name)))
    with stepprof.profile(quiet=True) as prof:
        for step in prof.steps(range(40)):
            time.sleep(0.11 if step > 35 else 0.001)  # Early and long steps are written at once.
        may_answer.set()
    assert callers and threading.get_ident() not in callers
"""


@pytest.mark.parametrize("calls", [["open"], ["write"], ["fstat"]], ids=str)
def test_training_goes_on_while_the_recording_s_disk_hangs_and_no_step_is_lost(tmp_path, calls):
    result = call([sys.executable, write_script(tmp_path, HANGS_ITS_DISK), *calls], cwd=tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    assert count_steps(tmp_path) == 40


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


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("disk", ["quick", "slow"])
def test_a_kill_at_any_moment_loses_at_most_a_second_of_steps(tmp_path, disk, seed):
    script = write_script(tmp_path, PRINTS_ITS_STEP_STARTS)
    with subprocess.Popen(
        [sys.executable, script, disk], cwd=tmp_path, env=environment(), stdout=subprocess.PIPE
    ) as process:
        starts = [float(process.stdout.readline())]
        # The run lasts well over a second, so that most of its steps must be in the file.
        length_s = random.Random(f"{disk} {seed}").uniform(2, 3)
        while starts[-1] - starts[0] < length_s:
            starts.append(float(process.stdout.readline()))
        process.kill()
        starts += map(float, process.stdout.readlines())
    ended_a_second_before = sum(start <= starts[-1] - 1 for start in starts[1:])
    assert ended_a_second_before <= count_steps(tmp_path) <= len(starts)
