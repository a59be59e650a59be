"""Standard streams that are closed, full or broken change nothing about the run."""

import os
import signal
import sys

import pytest

from tests.support import STEPPROF, call, write_script

BLOCK = """
    import os, signal, sys, stepprof
    {before}
    with stepprof.profile() as prof:
        for step in prof.steps(range(5)):
            pass
    print("result")
"""
WRAPPED = """
    class Wrapper:
        def write(self, text): return sys.__stderr__.write(text)
        def flush(self): sys.__stderr__.flush()
    sys.stderr = Wrapper()
"""


def closed():
    os.close(2)


def full():
    os.dup2(os.open("/dev/full", os.O_WRONLY), 2)


def broken():
    os.dup2(os.pipe()[1], 2)  # The other end closes when the command starts.


def outcome(command, folder, spoil):
    result = call(command, cwd=folder, preexec_fn=spoil, env={"PYTHONUNBUFFERED": ""})
    return result.returncode, result.stdout


@pytest.mark.parametrize("spoil", [closed, full, broken])
@pytest.mark.parametrize(
    ("options", "ending", "status"),
    [
        ([], "", 0),
        (["-q"], "os.kill(os.getpid(), 15)", -signal.SIGTERM),
        (["-o", "train.py/unwritable"], "exit(3)", 3),
    ],
)
def test_under_the_launcher(tmp_path, spoil, options, ending, status):
    script = write_script(tmp_path, f"import os; print('result', flush=True); {ending}")
    assert outcome([*STEPPROF, "run", *options, script], tmp_path, spoil) == (status, "result\n")


@pytest.mark.parametrize(
    ("spoil", "before"),
    [
        (closed, ""),
        (full, ""),
        (full, WRAPPED),
        (broken, "signal.signal(signal.SIGPIPE, signal.SIG_DFL)"),
        (None, "os.close(2)"),
        (None, "sys.stderr.close()"),
    ],
    ids=["closed", "full", "wrapped", "sigpipe", "descriptor closed", "stream closed"],
)
def test_a_block_in_a_plain_process(tmp_path, spoil, before):
    script = write_script(tmp_path, BLOCK.format(before=before))
    assert outcome([sys.executable, script], tmp_path, spoil) == (0, "result\n")


@pytest.mark.parametrize("spoil", [closed, full])
def test_bad_input_keeps_its_status(tmp_path, spoil):
    assert outcome([*STEPPROF, "run", "absent.py"], tmp_path, spoil) == (2, "")


def test_a_failure_to_start_recording_is_one_line_or_nothing(tmp_path):
    script = write_script(tmp_path, "print('result')")
    command = [*STEPPROF, "run", "-q", "--", "env", "STEPPROF_RUN=?", sys.executable, script]
    (warning,) = call(command, cwd=tmp_path).stderr.splitlines()
    assert "training goes on" in warning
    assert outcome(command, tmp_path, full) == (0, "result\n")


@pytest.mark.parametrize("numbers", [[0], [1], [0, 1, 2]])
def test_closed_streams_stay_closed_in_the_program(tmp_path, numbers):
    script = write_script(
        tmp_path,
        """
        import os
        missing = [n for n in range(3) if not os.path.exists(f"/dev/fd/{n}")]
        open("closed.txt", "w").write(str(missing))
        """,
    )
    command = [*STEPPROF, "run", script]
    assert outcome(command, tmp_path, lambda: list(map(os.close, numbers))) == (0, "")
    assert (tmp_path / "closed.txt").read_text() == str(numbers)
