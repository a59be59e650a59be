"""Runs the programs in this folder on OneFlow's interpreter."""

from pathlib import Path

from tests import support

PROGRAMS = Path(__file__).parent / "programs"


def check(result):
    assert result.returncode == 0, result.stderr
    assert "stepprof:" not in result.stderr, result.stderr
    return result


def record(folder, python, *command, options=(), env=None):
    """Runs it under `stepprof run`, into folder/runs."""
    arguments = ["run", "-q", "-o", "runs", *options, "--", python, *command]
    return check(support.stepprof(*arguments, cwd=folder, env=env))


def record_several(folder, python, runs):
    """`runs` maps a folder's name to a program and its arguments."""
    arguments = [f"{name} {command}" for name, command in runs.items()]
    check(support.call([python, PROGRAMS / "several.py", *arguments], cwd=folder))
    return folder


def line_of(program, tag):
    return support.line_of(PROGRAMS / program, tag)
