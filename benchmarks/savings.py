"""Follows each piece of advice, and sets what that saved against what the report had promised.

    python benchmarks/savings.py [NAME ...]

It exits 1 if a program is not given its change, or if the change, made as it is worded, saves under
half of its promise or slows the program. With a CUDA device it also checks the promises that come
from a replay, which may be off by 20% or 4 points of the run. The NCCL jobs need two devices.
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
from advice_cases import CASES, Case

import stepprof
from stepprof.analysis.changes import registered_changes
from stepprof.analysis.report import Report

ROOT = Path(__file__).resolve().parents[1]
MAX_ERROR, MAX_POINTS = 0.2, 4.0
MIN_SAVED_SHARE = 0.5  # Of the promise.
ONEFLOW_PYTHON = ROOT / ".venv-oneflow" / "bin" / "python"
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


def record(arguments: str, *more: str, python: str = sys.executable, **variables: str) -> Report:
    paths = os.pathsep.join([str(ROOT), str(ROOT / "tests" / "programs")])
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "stepprof", "run", "-o", out, "--", python]
        command += [*arguments.split(), *more]
        environment = {**os.environ, "PYTHONPATH": paths, "OMP_NUM_THREADS": "1", **variables}
        subprocess.run(command, cwd=ROOT, env=environment, check=True, capture_output=True)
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


def length_s(report: Report) -> float:
    """Of all the steps but the first, whose cost no advice is about."""
    run = report.run
    assert run is not None
    by_device = run.counter("device_span_s")[1:].sum()
    return float(max(run.duration[1:].sum(), by_device))


class Outcome(NamedTuple):
    run_s: float
    promised_s: float
    saved_s: float

    @property
    def verdict(self) -> str:
        if self.saved_s <= 0:
            return "no faster"
        return "under half" if self.saved_s < MIN_SAVED_SHARE * self.promised_s else ""


class NotAdvisedError(Exception):
    pass


def follow(case: Case) -> Outcome:
    python = str(ONEFLOW_PYTHON) if case.needs == "oneflow" else sys.executable
    before = record(case.command, python=python, **({case.variable: "1"} if case.variable else {}))
    found = [each for each in before.findings if each.change == case.change]
    if not found:
        raise NotAdvisedError(", ".join(each.change or each.cause for each in before.findings))
    if case.fixed is None:
        after = record(case.command, found[0].fix, python=python)
    else:
        after = record(case.fixed, python=python)
    promised_s = sum(each.lost_s or 0 for each in found if each.fix == found[0].fix)
    return Outcome(length_s(before), promised_s, length_s(before) - length_s(after))


def is_named(name: str, wanted: list[str]) -> bool:
    return not wanted or any(each in name for each in wanted)


def check_advice(wanted: list[str], repeats: int) -> int:
    """Returns the number of failures."""
    has = {"torch": True, "cuda": torch.cuda.is_available(), "oneflow": ONEFLOW_PYTHON.exists()}
    failures = 0
    print(f"{'change: program':52}{'run':>7}{'promised':>10}{'saved':>7}  (s)")
    for case in (each for each in CASES if is_named(each.name, wanted)):
        if not has[case.needs]:
            print(f"{case.name:52}skipped: it needs {case.needs}")
            continue
        try:
            runs = [follow(case) for _ in range(repeats)]
            outcome = Outcome(*map(statistics.median, zip(*runs, strict=True)))
            verdict, figures = outcome.verdict, "{:7.2f}{:10.2f}{:7.2f}".format(*outcome)
        except NotAdvisedError as others:
            verdict, figures = f"not advised; the report has: {others}", ""
        failures += bool(verdict)
        print(f"{case.name:52}{figures}  {verdict}".rstrip(), flush=True)
    for change in registered_changes():
        if is_named(change.name, wanted) and all(each.change != change.name for each in CASES):
            failures += 1
            print(f"{change.name:52}has no case")
    return failures


def check_replays(wanted: list[str], repeats: int) -> int:
    """Returns the number of failures."""
    misses, devices = 0, torch.cuda.device_count()
    names = [n for n, each in PROGRAMS.items() if is_named(n, wanted) and each.devices <= devices]
    if names:
        print(f"{torch.cuda.get_device_name():28}{'step':>8}{'promised':>10}{'saved':>8}  (ms)")
    for name in names:
        runs = [measure(PROGRAMS[name]) for _ in range(repeats)]
        step, promised, saved = (1e3 * statistics.median(c) for c in zip(*runs, strict=True))
        is_miss = abs(promised - saved) > max(MAX_ERROR * saved, MAX_POINTS / 100 * step)
        misses += is_miss
        row = f"{name:28}{step:8.1f}{promised:10.1f}{saved:8.1f}"
        print(f"{row}  missed" if is_miss else row, flush=True)
    return misses


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help="parts of the changes' or the programs' names")
    parser.add_argument("--repeats", type=int, default=1, help="the medians of so many runs count")
    options = parser.parse_args()
    failures = check_advice(options.names, options.repeats)
    if torch.cuda.is_available():
        failures += check_replays(options.names, options.repeats)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
