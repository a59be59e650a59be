"""Runs `stepprof bench` as a user would."""

import json
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
FILES = Path(__file__).with_name("files")


def bench(*arguments, **environment):
    command = [sys.executable, "-m", "stepprof", "bench", *map(str, arguments)]
    environment = {**os.environ, **environment}
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


def bench_json(*arguments, **environment):
    done = bench(*arguments, "--json", **environment)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)
