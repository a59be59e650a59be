"""Small jobs that need no framework, and the folder that they run in."""

import sys
import textwrap

from tests.replay.launching import LOCAL_ONLY
from tests.support import stepprof

PYTHON = sys.executable
OLD = "the good model"
PRELUDE = """
import atexit, concurrent.futures, multiprocessing, os, pathlib, shutil, subprocess, sys
import threading, time
import stepprof

def train(each_step=lambda step: None):
    with stepprof.profile(quiet=True) as prof:
        for step in prof.steps(range(1, 100)):
            each_step(step)
    print("trained to the end", flush=True)

def put(name, text="new"):
    pathlib.Path(name).write_text(text)
"""


def write_job(folder, text, name="job.py"):
    (folder / name).write_text(PRELUDE + textwrap.dedent(text))


def write_old(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(OLD)


def contents(folder):
    """Of every file but the programs and the recording."""
    return {
        str(path.relative_to(folder)): path.read_text(errors="replace")
        for path in folder.rglob("*")
        if path.is_file() and path.suffix not in (".py", ".pyc") and "runs" not in path.parts[-3:]
    }


def stop(folder, *command, status=0, env=None):
    """Runs the command, or else job.py, for five steps."""
    options = ["-q", "--steps", 5, "-o", "runs"]
    words = ["--", *command] if command else ["job.py"]
    result = stepprof("run", *options, *words, cwd=folder, env={**LOCAL_ONLY, **(env or {})})
    assert result.returncode == status, result.stderr
    assert "trained to the end" not in result.stdout and "went on" not in result.stdout
    assert status or "Traceback" not in result.stderr, result.stderr
    return result
