"""Runs the models' command lines, as a user would."""

import json
import os
import subprocess
from functools import cache
from pathlib import Path

ROOT = Path(__file__).parents[2]


def run_model(python, model, *options):
    environment = {**os.environ, "OMP_NUM_THREADS": "1"}
    command = [str(python), "-m", f"models.{model}", *options]
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


@cache
def results(python, framework, model, *options):
    done = run_model(python, model, "--framework", framework, "--json", *options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)
