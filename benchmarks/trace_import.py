"""How fast, and in how much memory, stepprof reads a PyTorch profiler trace.

    python benchmarks/trace_import.py speed TRACE    beside HolisticTraceAnalysis (HTA)
    python benchmarks/trace_import.py memory         on a generated 1 GB trace

`speed` installs HTA from PyPI into build/hta on its first run. Each command exits 1 if it misses
its target.
"""

import argparse
import json
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from peers.environment import BUILD, install

HTA_REQUIREMENTS = ["HolisticTraceAnalysis==0.5.0", "pandas<3"]
MIN_SPEEDUP = 8
MAX_MEMORY_GB = 2
GB = 10**9
OPS_PER_STEP = 1000
OP_US = 40

# Each runs in a fresh process and prints its seconds, imports left out, and the idle percentage.
STEPPROF = """
import sys, time
from stepprof.analysis.analyze import analyze_recording
from stepprof.api.sources import load
import stepprof.importers.kineto
start = time.perf_counter()
report = analyze_recording(load(sys.argv[1]))
print(time.perf_counter() - start, 100 * report.device.idle_fraction, report.steps.count)
"""
HTA = """
import os, sys, time
from hta.trace_analysis import TraceAnalysis
start = time.perf_counter()
analysis = TraceAnalysis(trace_dir=os.path.dirname(sys.argv[1]), include_last_profiler_step=True)
breakdown = analysis.get_temporal_breakdown(visualize=False)
print(time.perf_counter() - start, breakdown["idle_time_pctg"].iloc[0])
"""


def run(python: str, program: str, trace: Path) -> tuple[list[float], float]:
    """What the program printed, and the whole process's seconds."""
    start = time.perf_counter()
    done = subprocess.run([python, "-c", program, trace], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return [
        float(word) for word in done.stdout.splitlines()[-1].split()
    ], time.perf_counter() - start


def measure_speed(trace: Path, repeats: int) -> bool:
    hta_python = str(install("hta", HTA_REQUIREMENTS))
    tools = {"stepprof": (sys.executable, STEPPROF), "HTA": (hta_python, HTA)}
    runs: dict[str, list[tuple[list[float], float]]] = {name: [] for name in tools}
    with tempfile.TemporaryDirectory() as folder:  # HTA reads every trace in a folder
        copy = Path(shutil.copy(trace, folder))
        for _ in range(repeats):  # in turns, so that a busy machine slows both
            for name, (python, program) in tools.items():
                runs[name].append(run(python, program, copy))
    print(f"{trace.name}, median of {repeats}")
    print(f"{'':10}{'load + analysis':>16}{'whole process':>16}{'device idle':>14}")
    seconds = {}
    for name, results in runs.items():
        seconds[name] = statistics.median(printed[0] for printed, _ in results)
        whole = statistics.median(elapsed for _, elapsed in results)
        print(f"{name:10}{seconds[name]:14.2f} s{whole:14.2f} s{results[0][0][1]:13.2f}%")
    speedup = seconds["HTA"] / seconds["stepprof"]
    print(f"stepprof is {speedup:.1f} times as fast (target: {MIN_SPEEDUP})")
    return speedup >= MIN_SPEEDUP


def step_events(step: int) -> Iterator[dict[str, Any]]:
    """Short events with few arguments: the most events, and so the most memory, for the size."""

    def event(cat: str, name: str, ts: float, dur: float, **args: int) -> dict[str, Any]:
        track = 7 if cat in ("kernel", "gpu_memcpy") else 100
        return {"ph": "X", "cat": cat, "name": name, "pid": track, "tid": track} | {
            "ts": ts,
            "dur": dur,
            "args": args,
        }

    start = 1e12 + step * OPS_PER_STEP * OP_US
    yield event("user_annotation", f"ProfilerStep#{step}", start, OPS_PER_STEP * OP_US - 1)
    for op in range(OPS_PER_STEP):
        at, link = start + op * OP_US + 0.125, 2 * (step * OPS_PER_STEP + op)
        yield event("python_function", f"model.py({op % 200}): forward", at, 38)
        yield event("python_function", "torch/nn/functional.py(1): linear", at + 1, 36)
        if op % 100:
            yield event("cpu_op", "aten::addmm", at + 2, 30)
            yield event("cuda_runtime", "cudaLaunchKernel", at + 5, 8, correlation=link)
            yield event("kernel", f"gemm_{op % 50}", at + 15, 24, correlation=link)
        else:
            yield event("cpu_op", "aten::item", at + 2, 30)
            yield event("cuda_runtime", "cudaMemcpyAsync", at + 5, 8, correlation=link)
            copy = "Memcpy DtoH (Device -> Pageable)"
            yield event("gpu_memcpy", copy, at + 10, 2, correlation=link, bytes=4)
            yield event("cuda_runtime", "cudaStreamSynchronize", at + 14, 4, correlation=link + 1)


def generate(path: Path, size: float) -> int:
    steps = 0
    with path.open("w") as file:
        file.write('{"schemaVersion": 1, "traceEvents": [\n')
        while file.tell() < size:
            file.write(json.dumps(list(step_events(steps)))[1:-1] + ",\n")
            steps += 1
        file.write('{"ph": "i", "name": "Record Window End"}]}\n')
    return steps


def measure_memory(size_gb: float) -> bool:
    BUILD.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=BUILD) as folder:  # /tmp may itself be memory
        trace = Path(folder, "trace.json")
        steps = generate(trace, size_gb * GB)
        (seconds, _, count), _ = run(sys.executable, STEPPROF, trace)
        size = trace.stat().st_size
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
    print(f"{size / GB:.2f} GB, {count:.0f} of {steps} steps, read and analysed in {seconds:.1f} s")
    print(f"peak resident memory {peak / GB:.2f} GB (target for 1 GB: {MAX_MEMORY_GB} GB)")
    return count == steps and peak <= MAX_MEMORY_GB * GB * max(size_gb, 1)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    commands = parser.add_subparsers(dest="command", required=True)
    speed = commands.add_parser("speed")
    speed.add_argument("trace", type=Path, help="a trace with CUDA kernels and ProfilerStep marks")
    speed.add_argument("--repeats", type=int, default=5)
    commands.add_parser("memory").add_argument("--gb", type=float, default=1.0)
    args = parser.parse_args()
    if args.command == "speed":
        return 0 if measure_speed(args.trace, args.repeats) else 1
    return 0 if measure_memory(args.gb) else 1


if __name__ == "__main__":
    sys.exit(main())
