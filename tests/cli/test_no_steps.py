"""A run without steps says why."""

import sys

import pytest

from tests.support import call, stepprof, write_script

REASONS = ("--step-on", "PYTHONPATH", "crashed")


def reasons(result):
    (message,) = [line for line in result.stderr.splitlines() if "no steps were recorded" in line]
    return [reason for reason in REASONS if reason in message.rpartition(": ")[2]]


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ([sys.executable, "-c", "pass"], "--step-on"),
        (["env", "PYTHONPATH=src", sys.executable, "-c", "pass"], "PYTHONPATH"),
        *[([sys.executable, flag, "-c", "pass"], "PYTHONPATH") for flag in ("-I", "-E", "-S")],
        ([sys.executable, "-c", "1 / 0"], "crashed"),
        ([sys.executable, "-c", "import os; os.kill(os.getpid(), 9)"], "crashed"),
    ],
)
def test_the_closing_message_and_a_later_report_name_the_reason(tmp_path, command, reason):
    assert reasons(stepprof("run", "-o", "out", "--", *command, cwd=tmp_path)) == [reason]
    assert reasons(stepprof("report", tmp_path / "out")) == [reason]


@pytest.mark.parametrize(("body", "reason"), [("1 / 0", "crashed"), ("exit(0)", "--step-on")])
def test_a_block_names_the_reason(tmp_path, body, reason):
    script = write_script(tmp_path, f"import stepprof\nwith stepprof.profile(): {body}")
    assert reasons(call([sys.executable, script], cwd=tmp_path)) == [reason]


def test_marks_that_cannot_be_written_are_harmless(tmp_path):
    shell = ["sh", "-c", 'rm -r out; "$0" -c "print(1); exit(3)"', sys.executable]
    result = stepprof("run", "-q", "-o", "out", "--", *shell, cwd=tmp_path)
    assert (result.returncode, result.stdout, result.stderr) == (3, "1\n", "")
