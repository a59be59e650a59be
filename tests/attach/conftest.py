import contextlib
import json
import os
import platform
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests import support
from tests.replay.launching import LOCAL_ONLY

PROGRAM = Path(__file__).parent / "programs/job.py"
NEWEST = Path(
    os.environ.get("STEPPROF_NEWEST_PYTHON", support.ROOT / "build/python3.14/bin/python")
)

# With -S, the file that makes the checkout importable is not read.
WITHOUT_STEPPROF = [
    "env",
    f"PYTHONPATH={os.pathsep.join(support.PACKAGE_FOLDERS)}",
    sys.executable,
    "-S",
]


class Job:
    """A process that is started without stepprof, and has said that it is ready."""

    def __init__(self, folder, command, env):
        self.folder = folder
        with open(folder / "errors.txt", "w") as errors:
            self.process = subprocess.Popen(
                [str(word) for word in command],
                cwd=folder,
                env=support.environment(**{"PYTHONPATH": "", **LOCAL_ONLY, **env}),
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
                start_new_session=True,
            )
        self.pid = self.process.pid

    @property
    def errors(self):
        return (self.folder / "errors.txt").read_text()

    def attach(self, *options, **more):
        return support.stepprof("attach", self.pid, "-o", "out", *options, cwd=self.folder, **more)

    def record(self, steps, *options):
        result = self.attach("--steps", steps, *options)
        assert (result.returncode, result.stderr) == (0, ""), result.stdout + self.errors
        assert "Every patch is removed" in result.stdout
        return result.stdout

    def start_attacher(self, until):
        """Returns once it has printed a line that begins with `until`."""
        attacher = subprocess.Popen(
            [*support.STEPPROF, "attach", str(self.pid), "-o", "out"],
            cwd=self.folder,
            env=support.environment(),
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        assert any(line.startswith(until) for line in attacher.stdout)
        return attacher

    def wait_until(self, condition):
        deadline = time.monotonic() + 120
        while not condition():
            assert time.monotonic() < deadline and self.process.poll() is None, self.errors
            time.sleep(0.1)

    def finish_unharmed(self, ranks=1):
        (self.folder / "stop").touch()
        output, _ = self.process.communicate(timeout=200)
        assert self.process.returncode == 0 and "stepprof" not in self.errors, self.errors
        results = [json.loads(line) for line in output.splitlines()]
        assert results == [{"wrong": 0, "same": True, "changed": []}] * ranks


@pytest.fixture
def start_job(tmp_path):
    if (sys.platform, platform.machine()) != ("linux", "x86_64") or not shutil.which("gdb"):
        pytest.skip("needs Linux on x86-64, and gdb")
    scope = Path("/proc/sys/kernel/yama/ptrace_scope")
    if scope.exists() and int(scope.read_text()) > (2 if os.geteuid() == 0 else 0):
        pytest.skip("this system does not allow ptrace")
    jobs = []

    def start(*command, ranks=1, **env):
        jobs.append(job := Job(tmp_path, command, env))
        for _ in range(ranks):
            # Some versions of gloo print too, and may leave a line unfinished.
            assert any(line.endswith("ready\n") for line in job.process.stdout), job.errors
        return job

    yield start
    for job in jobs:
        if job.process.poll() is None:
            job.process.terminate()  # A launcher passes this on to ranks in other sessions.
            with contextlib.suppress(subprocess.TimeoutExpired):
                job.process.wait(10)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(job.pid, signal.SIGKILL)
        job.process.communicate()


@pytest.fixture
def newest_python():
    """It has `sys.remote_exec` and NumPy, and needs neither PyTorch nor stepprof."""
    if hasattr(sys, "remote_exec"):
        return sys.executable
    if not NEWEST.exists():
        pytest.skip("needs Python 3.14 with NumPy: see docs/testing.md")
    return NEWEST
