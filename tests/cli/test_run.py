"""`stepprof run` as a wrapper. These programs mark their own steps, so they need no framework."""

import os
import signal
import subprocess
import sys
import time

import pytest

from tests.support import STEPPROF, environment, finding_for, report_of, stepprof, write_script

MARKED = """
    import ctypes, signal, sys, time, stepprof
    {before}
    with stepprof.profile() as prof:
        for step in prof.steps(range(21)):
            if step == 20:
                print("ready", flush=True)
                {hang}
"""
GIL_HELD = "ctypes.PyDLL(None).sleep(60)"


def start(folder, hang="time.sleep(60)", before=""):
    script = write_script(folder, MARKED.format(hang=hang, before=before))
    process = subprocess.Popen(
        [*STEPPROF, "run", "-o", "out", script],
        cwd=folder,
        env=environment(),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    )
    assert process.stdout.readline() == "ready\n"
    return process


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_signal_ends_the_program_and_the_report_is_printed(tmp_path, number, send):
    process = start(tmp_path)
    send(process.pid, number)
    _, errors = process.communicate(timeout=50)
    assert process.returncode == -number
    assert " steps in " in errors


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_the_program_s_own_handler_gets_the_signal_once(tmp_path, send):
    process = start(
        tmp_path,
        before="seen = []; signal.signal(signal.SIGINT, lambda *_: seen.append(1))",
        hang="[time.sleep(0.01) for _ in iter(lambda: len(seen) > 0, True)]; "
        "time.sleep(1); sys.exit(len(seen) + 10)",
    )
    send(process.pid, signal.SIGINT)
    process.communicate(timeout=50)
    assert process.returncode == 11


@pytest.mark.parametrize("hang", ["time.sleep(60)", GIL_HELD])
def test_kill_9_loses_no_step(tmp_path, hang):
    process = start(tmp_path, hang)
    process.kill()
    process.communicate(timeout=30)  # the pipes close only when the program has died too
    report = report_of(tmp_path / "out")
    assert report["steps"]["count"] == 20
    assert "killed" in report["notes"][0]


def test_a_hung_step_is_shown_with_its_line(tmp_path):
    process = start(tmp_path)
    deadline = time.monotonic() + 40
    while "train.py:8" not in " ".join(report_of(tmp_path / "out")["notes"]):
        assert time.monotonic() < deadline
    process.kill()
    process.communicate()


@pytest.mark.parametrize("form", [["echo.py"], ["-m", "echo"], ["--", sys.executable, "echo.py"]])
def test_arguments_streams_and_status_pass_through(tmp_path, form):
    write_script(tmp_path, "import sys; print(sys.argv[1:], input()); sys.exit(3)", "echo.py")
    arguments = ["-o", "x", "--", "--help", "a b", "-m"]
    result = stepprof("run", *form, *arguments, cwd=tmp_path, input="typed\n")
    assert (result.returncode, result.stdout) == (3, f"{arguments} typed\n")
    assert "no steps were recorded" in result.stderr and "crashed" in result.stderr


def test_the_user_s_sitecustomize_still_runs(tmp_path):
    write_script(tmp_path, "VALUE = 'mine'", "sitecustomize.py")
    script = write_script(
        tmp_path, "import sys, sitecustomize; print(sitecustomize.VALUE, sys.path)"
    )
    paths = os.pathsep.join([str(tmp_path), environment()["PYTHONPATH"]])
    result = stepprof("run", script, cwd=tmp_path, env={"PYTHONPATH": paths})
    assert result.stdout.startswith("mine") and "bootstrap" not in result.stdout


STALLS = """
    import time, stepprof
    with stepprof.profile() as prof:
        for step in prof.steps(range(30)):
            time.sleep(0.01)
            if step % 6 == 5:
                time.sleep(0.2)  # 慢 [bold]
"""


def test_odd_paths_and_a_source_file_that_has_gone(tmp_path):
    folder = tmp_path / "训练 run [1]"
    folder.mkdir()
    script = write_script(folder, STALLS, "模型 v2.py")
    assert stepprof("run", "-o", "记录 *", script, cwd=folder).returncode == 0
    script.unlink()
    assert finding_for(report_of(folder / "记录 *"), "user_code")["site"]["file"] == str(script)
    assert "time.sleep(0.2)  # 慢 [bold]" in stepprof("report", folder / "记录 *").stdout.replace(
        "\n   ", " "
    )
    in_ascii = stepprof("report", folder / "记录 *", env={"PYTHONIOENCODING": "ascii"})
    assert in_ascii.returncode == 0 and "Every 6 steps" in in_ascii.stdout


def test_an_older_run_is_not_taken_for_one_that_recorded_nothing(tmp_path):
    stepprof("run", write_script(tmp_path, STALLS), cwd=tmp_path)
    stepprof("run", write_script(tmp_path, "pass"), cwd=tmp_path)
    result = stepprof("report", tmp_path / "stepprof-runs")
    assert result.returncode == 2 and "no steps" in result.stderr
    assert len(list(tmp_path.rglob("*.stepprof"))) == 1


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run"], "nothing to run"),
        (["run", "absent.py"], "no such file"),
        (["run", "--", "absent-command"], "no such script or command"),
        (["run", "--trace-steps", "x", "a.py"], "list of steps"),
        (["report", "absent"], "does not exist"),
        (["report", ".", "-o", "report.pdf"], "cannot tell the format"),
        (["report", "."], "holds no recording"),
        (["frobnicate"], "invalid choice"),
    ],
)
def test_bad_input_is_one_line_and_status_2(tmp_path, arguments, words):
    result = stepprof(*arguments, cwd=tmp_path)
    assert (result.returncode, result.stdout) == (2, "")
    assert len(result.stderr.splitlines()) == 1 and words in result.stderr
