"""Runs programs through the real command line."""

import json
import os
import socket
import subprocess
import sys
import textwrap
from pathlib import Path
from unittest import mock

import pytest

from stepprof import analyze
from tests.processes.forking import FreshPopen

ROOT = Path(__file__).parent.parent
PROGRAMS = Path(__file__).parent / "programs"
STEPPROF = [sys.executable, "-m", "stepprof"]
PACKAGE_FOLDERS = [each for each in sys.path if each.endswith("-packages")]
ONEFLOW_PYTHON = Path(os.environ.get("STEPPROF_ONEFLOW_PYTHON", ROOT / ".venv-oneflow/bin/python"))


def other_python(version):
    """An interpreter with NumPy and SciPy, such as `3.12` or `3.13t`, which `.ci/run` installs."""
    if version == "{}.{}{}".format(*sys.version_info[:2], getattr(sys, "abiflags", "")):
        return sys.executable
    python = ROOT / f"build/python{version}/bin/python"
    if not python.exists():
        reason = f"needs Python {version} in build/python{version}"
        (pytest.fail if os.environ.get("STEPPROF_REQUIRE_PYTHONS") else pytest.skip)(reason)
    return python


def environment(**extra):
    paths = os.pathsep.join([str(ROOT), str(PROGRAMS)])
    return {
        "OMP_NUM_THREADS": "1",
        **os.environ,
        "PYTHONPATH": paths,
        "STEPPROF_DEBUG": "1",
        **extra,
    }


def call(command, cwd=None, env=None, fresh=False, **options):
    """With `fresh`, this one process is no fork, as if its test had the mark of that name."""
    with mock.patch.object(subprocess, "Popen", FreshPopen if fresh else subprocess.Popen):
        return subprocess.run(
            [str(word) for word in command],
            cwd=cwd,
            env=environment(**(env or {})),
            capture_output=True,
            text=True,
            timeout=300,
            **options,
        )


def stepprof(*arguments, **options):
    return call([*STEPPROF, *arguments], **options)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def report_of(source):
    result = stepprof("report", source, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def diagnose(folder, program, *arguments, options=(), env=None):
    """The JSON report of a run, with its output as `stdout` and its printed report as `text`."""
    out = folder / "runs"
    result = stepprof(
        "run", "-o", out, *options, PROGRAMS / program, *arguments, cwd=folder, env=env
    )
    assert result.returncode == 0, result.stderr
    assert "stepprof:" not in result.stderr, result.stderr
    return {**analyze(out).to_dict(), "stdout": result.stdout, "text": result.stderr}


def line_of(program, tag):
    """The number of the line that ends in `# <tag>`."""
    lines = (PROGRAMS / program).read_text().splitlines()
    (number,) = [n for n, line in enumerate(lines, 1) if line.endswith(f"# <{tag}>")]
    return number


def finding_for(report, cause, pattern=None):
    """The largest finding with this cause."""
    found = [
        f for f in report["findings"] if f["cause"] == cause and pattern in (None, f["pattern"])
    ]
    assert found, report.get("text", report["findings"])
    return found[0]


def alarms(report):
    """All findings but those in which stepprof measured that the machine held the program up."""
    return [f for f in report["findings"] if f["cause"] != "cpu_contention" and not is_pause(f)]


def is_pause(finding):
    return finding["cause"] == "unknown" and "stood still" in finding["evidence"]


def write_script(folder, text, name="train.py"):
    path = folder / name
    path.write_text(textwrap.dedent(text), encoding="utf-8")
    return path
