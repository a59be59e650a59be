"""Applies each program's fix, and sets what it saved against what the report had promised.

    python benchmarks/savings.py [NAME ...]

It needs a CUDA device, and two of them for the NCCL jobs. It exits 1 if a promise is more than 20%
and more than 4 points of the run off.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import torch

import stepprof
from stepprof.analysis.report import Report

ROOT = Path(__file__).resolve().parents[1]
MAX_ERROR, MAX_POINTS = 0.2, 4.0
SYNCS = ("host_sync", "device_copy")


class Program(NamedTuple):
    command: str
    fixed: str
    causes: tuple[str, ...]  # The findings that it answers.
    devices: int = 1


def on_device(name: str, *causes: str) -> Program:
    command = f"tests/programs/savings.py {name}"
    return Program(command, f"{command} fixed", causes)


def on_model(name: str, steps: int, slow: str, *causes: str) -> Program:
    command = f"-m models.{name} --size published --steps {steps}"
    return Program(f"{command} --slow {slow}", command, causes)


def on_ranks(backend: str, job: str, cause: str) -> Program:
    command = f"tests/ranks/programs/exchanging.py {backend} {job}"
    return Program(command, f"{command} fixed", (cause,), 2 * (backend == "nccl"))


PROGRAMS = {
    "read, then host work": on_device("read_then_host_work", *SYNCS),
    "two syncs together": on_device("next_sync_takes_over", *SYNCS),
    "a wait that moves": on_device("wait_moves_to_upload", *SYNCS),
    "full launch queue": on_device("full_queue", *SYNCS),
    "uploaded constant": on_device("constant", *SYNCS),
    "GradScaler": on_device("scaler", *SYNCS),
    "loader, partly hidden": on_device("loader_partly_hidden", "data_wait"),
    "loader after a read": on_device("loader_after_a_read", "data_wait"),
    "hidden host work": on_device("hidden_host_work", "data_wait"),
    "work outside the model": on_device("work_outside_the_model", "data_wait"),
    "NeuS, CPU tensors": on_model("neus", 60, "cpu-tensors,host-pixels", *SYNCS, "cpu_op"),
    "NeuS, printed losses": on_model("neus", 60, "print-loss", *SYNCS),
    "disco diffusion": on_model("disco", 16, "item-resize", *SYNCS),
    "NCCL, a rank's loader": on_ranks("nccl", "slow_loader", "data_wait"),
    "NCCL, a slower device": on_ranks("nccl", "slow_device", "straggler"),
    "NCCL, uneven work": on_ranks("nccl", "uneven", "straggler"),
    "NCCL, no no_sync": on_ranks("nccl", "micro_batches", "communication"),
    "gloo, uneven work": on_ranks("gloo", "uneven", "straggler"),
    "gloo, no no_sync": on_ranks("gloo", "micro_batches", "communication"),
}


def record(arguments: str) -> Report:
    paths = os.pathsep.join([str(ROOT), str(ROOT / "tests" / "programs")])
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "stepprof", "run", "-o", out, "--", sys.executable]
        environment = {**os.environ, "PYTHONPATH": paths, "OMP_NUM_THREADS": "1"}
        subprocess.run(
            command + arguments.split(), cwd=ROOT, env=environment, check=True, capture_output=True
        )
        return stepprof.analyze(out)


def step_s(report: Report) -> float:
    """By the device's clock, since a host that never syncs is done long before."""
    assert report.run is not None
    span = report.run.counter("device_span_s") if report.run.on_device else report.run.duration
    return float(statistics.median(span[report.run.normal & (span > 0)]))


def measure(program: Program) -> tuple[float, float, float]:
    """The step, the promise and the saving."""
    before, after = record(program.command), record(program.fixed)
    found = [f for f in before.findings if f.pattern == "every_step" and f.cause in program.causes]
    promised = sum(each.lost_s or 0 for each in found) / before.steps.count
    return step_s(before), promised, step_s(before) - step_s(after)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help="parts of the programs' names")
    parser.add_argument("--repeats", type=int, default=1, help="the medians of so many runs count")
    options, misses = parser.parse_args(), 0
    print(f"{torch.cuda.get_device_name():28}{'step':>8}{'promised':>10}{'saved':>8}  (ms)")
    for name, program in PROGRAMS.items():
        is_named = not options.names or any(each in name for each in options.names)
        if is_named and program.devices <= torch.cuda.device_count():
            runs = [measure(program) for _ in range(options.repeats)]
            step, promised, saved = (1e3 * statistics.median(c) for c in zip(*runs, strict=True))
            is_miss = abs(promised - saved) > max(MAX_ERROR * saved, MAX_POINTS / 100 * step)
            misses += is_miss
            row = f"{name:28}{step:8.1f}{promised:10.1f}{saved:8.1f}"
            print(f"{row}  missed" if is_miss else row, flush=True)
    return int(misses > 0)


if __name__ == "__main__":
    sys.exit(main())
