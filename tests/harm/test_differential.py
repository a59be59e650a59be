"""Realistic jobs do the same plain, under `run`, under `run --steps` and under `attach`.

It knows nothing of how capture works, so whatever a new feature does to a job shows here.
"""

import hashlib
import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import stepprof
from tests.processes.forking import FreshPopen
from tests.replay.launching import LOCAL_ONLY
from tests.support import STEPPROF, environment

torch = pytest.importorskip("torch")

PROGRAM = Path(__file__).parent / "programs/realistic.py"
ALL_STEPS, SOME_STEPS, ATTACHED_STEPS = 64, 20, 8
OLD_FILE, OLD_BYTES = "last-0.pt", b"a finished model"
JOBS = [
    *[(job, "cpu") for job in ("eager", "compiled", "ranks")],
    *[
        pytest.param(job, "cuda", marks=pytest.mark.cuda)
        for job in ("eager", "compiled", "graph", "ranks")
    ],
]


class Job:
    def __init__(self, folder, name, device, prefix=(), last_step=(), is_gated=False):
        self.work, self.gates, self.out = (folder / each for each in ("work", "gates", "out"))
        self.work.mkdir(parents=True)
        self.gates.mkdir()
        self.device = device
        (self.work / OLD_FILE).write_bytes(OLD_BYTES)
        for gate in () if is_gated else ("attached", "detached"):
            (self.gates / gate).touch()
        start = [*STEPPROF, "run", "-q", "-o", self.out, *prefix] if prefix else [sys.executable]
        command = [*start, PROGRAM, name, device, self.gates, *last_step]
        # How capture starts is a part of what is tested. The other jobs start without it.
        self.process = (FreshPopen if prefix else subprocess.Popen)(
            list(map(str, command)),
            cwd=self.work,
            env=environment(**LOCAL_ONLY, **({"CUDASIM_DEVICES": "2"} if device == "cuda" else {})),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def reach(self, gate):
        deadline = time.monotonic() + 240
        while not (self.gates / f"{gate}.reached").exists():
            assert self.process.poll() is None and time.monotonic() < deadline, self.outcome()
            time.sleep(0.02)

    def outcome(self):
        try:
            output, errors = self.process.communicate(timeout=240)
        finally:
            self.process.kill()
        return {
            "status": self.process.returncode,
            "output": output,
            # Times, process ids and addresses differ between two plain runs too.
            "errors": sorted(re.sub(r"0x\w+|\d+", "#", errors).splitlines()),
            **{path.name: self._read(path) for path in self.work.iterdir()},
        }

    def _read(self, path):
        if path.suffix == ".json":
            return json.loads(path.read_text())
        if path.name.startswith("epoch") and self.device == "cuda":
            return path.stat().st_size  # Simulated kernels leave whatever was in memory.
        return hashlib.sha256(path.read_bytes()).hexdigest()


def attach_for_a_while(job):
    job.reach("attached")
    command = [*STEPPROF, "attach", job.process.pid, "--steps", ATTACHED_STEPS, "-q", "-o", job.out]
    with FreshPopen(
        list(map(str, command)), env=environment(), stdout=subprocess.PIPE, text=True
    ) as attacher:
        try:
            assert any(line.startswith("Recording") for line in attacher.stdout)
            (job.gates / "attached").touch()
            job.reach("detached")
            attacher.send_signal(signal.SIGINT)  # A busy machine may not have let it finish yet.
            assert "Every patch is removed" in attacher.stdout.read()
        except BaseException:
            job.process.kill()
            raise
    (job.gates / "detached").touch()


@pytest.mark.parametrize(("name", "device"), JOBS)
def test_a_job_does_the_same_however_it_is_recorded(tmp_path, name, device):
    has_two_devices = os.environ.get("CUDASIM") or torch.cuda.device_count() > 1
    if (name, device) == ("ranks", "cuda") and not has_two_devices:
        pytest.skip("needs two devices")

    plain = Job(tmp_path / "plain", name, device).outcome()
    assert (plain["status"], plain["output"]) == (0, "finished\n"), plain
    assert plain["facts-0.json"]["finalized_on"] == ["its own threads"]

    recorded = Job(tmp_path / "run", name, device, ["--"])
    assert recorded.outcome() == plain
    assert stepprof.analyze(recorded.out).steps.count == ALL_STEPS

    attached = Job(tmp_path / "attach", name, device, is_gated=True)
    attach_for_a_while(attached)
    assert attached.outcome() == plain
    assert stepprof.analyze(attached.out).steps.count > 0

    # It is as if the job had left its loop by itself, but for the file that was there before.
    left = Job(tmp_path / "left", name, device, last_step=[SOME_STEPS]).outcome()
    limited = Job(tmp_path / "steps", name, device, ["--steps", SOME_STEPS])
    stopped = limited.outcome()
    said = [line for line in stopped["errors"] if line not in left["errors"]]
    assert said and all(line.startswith("stepprof:") or "last-#.pt" in line for line in said), said
    kept = hashlib.sha256(OLD_BYTES).hexdigest()
    assert stopped == {**left, OLD_FILE: kept, "errors": sorted([*left["errors"], *said])}
    assert left[OLD_FILE] != kept and stepprof.analyze(limited.out).steps.count == SOME_STEPS
