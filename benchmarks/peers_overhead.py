"""What stepprof and TraceML each add to a tiny step, and what a recorded step weighs.

    python benchmarks/peers_overhead.py

TraceML cannot be switched off once it has started. So each block is a fork of one warm process,
which times the plain step, starts one tool and times the step again; the tools take turns. The
first run installs TraceML from PyPI into build/peers. It exits 1 if it misses its target.
"""

import argparse
import contextlib
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from peers.environment import enter_profilers_environment
from peers.traceml_service import aggregator, connect

MAX_SHARE = 0.25
PLAIN_S, SETTLING_S = 1.0, 0.3
PROFILED_S = 4.0  # two of TraceML's background ticks
CHUNK_STEPS = 100
SHORT_TICK_S = 0.1
DROPPED = "Step queue full"
Step = Callable[[], None]


class Timing(NamedTuple):
    steps: int
    wall_s: float  # of one step
    cpu_s: float  # of one step, on all of the process's threads


class Block(NamedTuple):
    plain: Timing
    profiled: Timing
    dropped: int


def tiny_step() -> Step:
    from overhead import make_step

    return make_step(16, 8)


def time_for(step: Step, seconds: float) -> Timing:
    steps, began, cpu = 0, time.perf_counter(), time.process_time()
    while time.perf_counter() - began < seconds:
        for _ in range(CHUNK_STEPS):
            step()
        steps += CHUNK_STEPS
    return Timing(steps, (time.perf_counter() - began) / steps, (time.process_time() - cpu) / steps)


@contextlib.contextmanager
def with_stepprof(step: Step, folder: Path) -> Iterator[Step]:
    import stepprof

    with stepprof.profile(folder / "stepprof", quiet=True):
        yield step


@contextlib.contextmanager
def with_traceml(step: Step, folder: Path, interval: float | None = None) -> Iterator[Step]:
    import inspect

    import traceml_ai

    model = inspect.getclosurevars(step).nonlocals["model"]

    def traced() -> None:
        with traceml_ai.trace_step(model):
            step()

    connect(interval)
    yield traced


# At this pace TraceML's queue overflows between ticks, and it then prints a line for each step
# instead of keeping it. The last row shows what it costs with ticks short enough to keep up.
TOOLS = {
    "stepprof": with_stepprof,
    "TraceML": with_traceml,
    f"TraceML, {SHORT_TICK_S} s ticks": partial(with_traceml, interval=SHORT_TICK_S),
}


def run_block(tool: str, folder: Path) -> Block:
    step, log = tiny_step(), folder / "stderr.txt"
    with log.open("w") as file:
        os.dup2(file.fileno(), sys.stderr.fileno())
    time_for(step, SETTLING_S)
    plain = time_for(step, PLAIN_S)
    with TOOLS[tool](step, folder) as profiled_step:
        time_for(profiled_step, SETTLING_S)
        settled = log.stat().st_size
        profiled = time_for(profiled_step, PROFILED_S)
    return Block(plain, profiled, log.read_text()[settled:].count(DROPPED))


def measure_blocks(rounds: int, folder: Path) -> dict[str, list[Block]]:
    blocks: dict[str, list[Block]] = {tool: [] for tool in TOOLS}
    for turn in range(rounds):
        for tool in reversed(TOOLS) if turn % 2 else TOOLS:
            with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as fork:
                blocks[tool].append(fork.submit(run_block, tool, folder).result())
    return blocks


def report_time(blocks: dict[str, list[Block]]) -> bool:
    print("| Tool | Plain step, µs | Added, µs (quartiles) | Added CPU, µs | Steps dropped |")
    print("|---|---|---|---|---|")
    added = {}
    for tool, own in blocks.items():
        wall = [(block.profiled.wall_s - block.plain.wall_s) * 1e6 for block in own]
        low, added[tool], high = statistics.quantiles(wall, n=4, method="inclusive")
        cpu = statistics.median(block.profiled.cpu_s - block.plain.cpu_s for block in own) * 1e6
        plain = statistics.median(block.plain.wall_s for block in own) * 1e6
        dropped = sum(block.dropped for block in own) / sum(block.profiled.steps for block in own)
        spread = f"{added[tool]:.0f} ({low:.0f} to {high:.0f})"
        print(f"| {tool} | {plain:.0f} | {spread} | {cpu:.0f} | {dropped:.0%} |")
    share = added["stepprof"] / added["TraceML"]
    print(f"\nstepprof adds {share:.2f} of what TraceML adds (target: {MAX_SHARE:.2f})")
    return added["stepprof"] <= MAX_SHARE * added["TraceML"]


def report_sizes(step: Step, folder: Path) -> None:
    import torch

    def size_of(pattern: str) -> int:
        return sum(file.stat().st_size for file in folder.rglob(pattern))

    with with_stepprof(step, folder):
        steps = time_for(step, PROFILED_S).steps
    print(f"stepprof's recording: {size_of('*.stepprof') / steps:,.0f} bytes a step")
    for title, with_stack in (("defaults", False), ("with_stack, for call sites", True)):
        with torch.profiler.profile(with_stack=with_stack) as profiler:
            for _ in range(CHUNK_STEPS):
                step()
        profiler.export_chrome_trace(str(folder / "trace.json"))
        weight = size_of("trace.json") / CHUNK_STEPS
        print(f"torch.profiler's trace ({title}): {weight:,.0f} bytes a step")


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--rounds", type=int, default=8, help="blocks for each tool, 2 or more")
    args = parser.parse_args()
    enter_profilers_environment()
    import torch

    torch.set_num_threads(1)
    step = tiny_step()
    time_for(step, SETTLING_S)  # the forks inherit what the first steps import
    with tempfile.TemporaryDirectory() as folder, aggregator(Path(folder)) as variables:
        os.environ.update(variables)
        met = report_time(measure_blocks(args.rounds, Path(folder)))
    with tempfile.TemporaryDirectory() as folder:
        report_sizes(step, Path(folder))
    print(", ".join(f"{name} {version(name)}" for name in ("stepprof", "traceml-ai", "torch")))
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
