"""What stepprof adds to a training step, in alternating blocks within one process.

python benchmarks/overhead.py            # a tiny step and a 10 ms step
python benchmarks/overhead.py --device cuda   # the same on a GPU, 150 layers, and ResNet-50
python benchmarks/overhead.py --only short   # the first 200 steps of a 10 ms job, all included
python benchmarks/overhead.py --early    # at the sampling rate of a run's first seconds
python benchmarks/overhead.py --long     # memory, file size and own stalls over a million steps
"""

import argparse
import itertools
import math
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path

import torch
from torch import nn

import stepprof
from stepprof.capture.core.inspection import budget

TINY_RATIO, LARGE_RATIO = 1.10, 1.01
DEVICE_TINY_RATIO, DEEP_RATIO = 1.20, 1.03
SHORT_RUN_STEPS, SHORT_RUN_RATIO = 200, 1.04
MAX_GROWTH_MB, MAX_STEP_BYTES, MAX_STALL_S = 30, 100, 0.002
# These hold the traced step, the early timed ones, and those that are written at once.
SETTLING_STEPS = 60


def make_step(
    width: int, batch_size: int, device: str = "cpu", depth: int = 3
) -> Callable[[], None]:
    model = nn.Sequential(*(nn.Linear(width, width) for _ in range(depth))).to(device)
    optimizer = (torch.optim.SGD if depth == 3 else torch.optim.AdamW)(model.parameters(), lr=1e-4)
    batch = torch.randn(batch_size, width, device=device)

    def step() -> None:
        optimizer.zero_grad()
        loss = model(batch).square().mean()
        loss.backward()
        optimizer.step()
        if device != "cpu":
            loss.item()  # or the host's clock would time only the queueing

    return step


def time_steps(step: Callable[[], None], count: int) -> list[float]:
    starts = []
    for _ in range(count + 1):
        starts.append(time.perf_counter())
        step()
    return [after - before for before, after in itertools.pairwise(starts)]


def alternate(
    step: Callable[[], None], count: int, blocks: int
) -> tuple[float, list[float], float]:
    """The plain step's time, each pair of blocks' ratio, and what a recording costs once.

    The machine's speed wanders, so blocks are short and many. Each has a recording of its own.
    """
    plain, ratios, once = [], [], []
    time_steps(step, count)
    with tempfile.TemporaryDirectory() as folder:
        for block in range(blocks):
            means, first = {}, {}
            for profiled in (False, True) if block % 2 else (True, False):
                with stepprof.profile(folder, quiet=True) if profiled else nullcontext():
                    times = time_steps(step, SETTLING_STEPS + count)
                first[profiled] = sum(times[:SETTLING_STEPS])
                means[profiled] = statistics.fmean(times[SETTLING_STEPS:])
            plain.append(means[False])
            ratios.append(means[True] / means[False])
            once.append(first[True] - first[False])
    return statistics.median(plain), ratios, statistics.median(once)


def median_with_interval(ratios: list[float]) -> tuple[float, float, float]:
    margin = round(math.sqrt(len(ratios)))  # So many ranks to each side give a 95% interval.
    low, high = (sorted(ratios)[len(ratios) // 2 + side * margin] for side in (-1, 1))
    return statistics.median(ratios), low, high


def report(name: str, plain: float, ratios: list[float], once: float, target: float) -> bool:
    ratio, low, high = median_with_interval(ratios)
    print(
        f"{name}: {plain * 1e6:,.0f} µs plain, {ratio:.3f} times with stepprof "
        f"({low:.3f} to {high:.3f}), {(ratio - 1) * plain * 1e6:+.0f} µs; target {target}. "
        f"The first {SETTLING_STEPS} steps add {once * 1e3:.1f} ms, once."
    )
    return ratio <= target


def short_run(step: Callable[[], None], pairs: int) -> bool:
    """Each recording is timed whole, from before it starts until its file is closed."""
    plain, ratios, reported = [], [], []
    time_steps(step, SETTLING_STEPS)
    with tempfile.TemporaryDirectory() as folder:
        for pair in range(pairs):
            seconds = {}
            for profiled in (False, True) if pair % 2 else (True, False):
                began = time.perf_counter()
                with stepprof.profile(folder, quiet=True) if profiled else nullcontext():
                    for _ in range(SHORT_RUN_STEPS):
                        step()
                seconds[profiled] = time.perf_counter() - began
            plain.append(seconds[False])
            ratios.append(seconds[True] / seconds[False])
            reported.append(stepprof.analyze(folder).overhead or 0.0)
    ratio, low, high = median_with_interval(ratios)
    print(
        f"the first {SHORT_RUN_STEPS} steps: {statistics.median(plain):.2f} s plain, {ratio:.3f} "
        f"times with stepprof ({low:.3f} to {high:.3f}); target {SHORT_RUN_RATIO}. "
        f"The report gives an overhead of {statistics.median(reported):.1%}."
    )
    return ratio <= SHORT_RUN_RATIO


def ten_millisecond_step(device: str) -> Callable[[], None]:
    width = batch_size = 256 if device == "cpu" else 2048
    for _ in range(3):
        seconds = statistics.median(time_steps(make_step(width, batch_size, device), 30))
        batch_size = round(batch_size * 0.01 / seconds)
    return make_step(width, batch_size, device)


def resnet_step(device: str) -> Callable[[], None]:
    from models.resnet.train import Training

    training = Training(64, 224, device)
    return lambda: training.step().item()


def report_own_figures(step: Callable[[], None], count: int) -> None:
    """The size of a step in the file, the events that it records, and the report's `overhead`."""
    record, events = torch.cuda.Event.record, itertools.count()
    torch.cuda.Event.record = lambda *args: (next(events), record(*args))[1]
    with tempfile.TemporaryDirectory() as folder:
        with stepprof.profile(folder, quiet=True):
            time_steps(step, count)
        written = sum(file.stat().st_size for file in Path(folder).rglob("*.stepprof"))
        overhead = stepprof.analyze(folder).overhead
    torch.cuda.Event.record = record
    print(
        f"  {written / count:.0f} bytes and {next(events) / count:.2f} device events a step; "
        f"the report gives an overhead of {overhead:.1%}."
    )


def resident_mb() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def find_stalls(step: Callable[[], None], count: int) -> list[tuple[float, float]]:
    """For each long step, its time and how much of it any thread of this process computed."""
    stalls, before, cpu_before = [], time.perf_counter(), time.process_time()
    for _ in range(count):
        step()
        now, cpu = time.perf_counter(), time.process_time()
        if now - before > MAX_STALL_S:
            stalls.append((now - before, cpu - cpu_before))
        before, cpu_before = now, cpu
    return stalls


def describe_stalls(stalls: list[tuple[float, float]]) -> str:
    longest = max((seconds for seconds, _ in stalls), default=0)
    busy = sum(cpu_s > MAX_STALL_S for _, cpu_s in stalls)
    return f"{len(stalls)} (longest {longest * 1e3:.1f} ms), {busy} of them with 2 ms of CPU time"


def long_run(steps: int) -> bool:
    model, batch = nn.Linear(16, 16), torch.randn(8, 16)

    def step() -> None:  # forward only: the more steps a second, the more there is to flush
        model(batch)

    find_stalls(step, SETTLING_STEPS)
    plain_stalls = find_stalls(step, steps)
    before, sizes, stalls = resident_mb(), [], []
    with tempfile.TemporaryDirectory() as folder:
        with stepprof.profile(folder, quiet=True):
            find_stalls(step, SETTLING_STEPS)
            for _ in range(10):
                stalls += find_stalls(step, steps // 10)
                sizes.append(resident_mb() - before)
        written = sum(file.stat().st_size for file in Path(folder).rglob("*.stepprof")) / steps
        began = time.perf_counter()
        stepprof.analyze(folder)
        print(f"reading and analysing {steps:,} steps: {time.perf_counter() - began:.1f} s")
    print("memory added after each tenth, MB:", *(f"{size:.1f}" for size in sizes))
    print(f"recording: {written:.0f} bytes a step")
    print(f"steps over 2 ms, plain: {describe_stalls(plain_stalls)}")
    print(f"steps over 2 ms, profiled: {describe_stalls(stalls)}")
    return max(sizes) < MAX_GROWTH_MB and written <= MAX_STEP_BYTES


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--long", nargs="?", type=int, const=1_000_000, metavar="STEPS")
    parser.add_argument("--blocks", type=int, default=200)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--early", action="store_true")
    parser.add_argument("--only", nargs="+", default=["short", "tiny", "10ms", "deep", "resnet"])
    args = parser.parse_args()
    torch.set_num_threads(1)
    if args.long:
        return 0 if long_run(args.long) else 1
    on_device, few_blocks, met = args.device != "cpu", max(args.blocks // 3, 9), True
    if "short" in args.only:
        met &= short_run(ten_millisecond_step(args.device), max(args.blocks // 10, 9))
    if not args.early:  # Each block is a new recording, and would never reach the lasting budget.
        budget.EARLY_S = budget.SHORT_RUN_S = budget.HEAD_START_S = 1e-6
    if "tiny" in args.only:
        step, target = make_step(16, 8, args.device), DEVICE_TINY_RATIO if on_device else TINY_RATIO
        met &= report("tiny step", *alternate(step, 300, args.blocks), target)
        report_own_figures(step, 5000)
    if "10ms" in args.only:
        step = ten_millisecond_step(args.device)
        met &= report("10 ms step", *alternate(step, 50, few_blocks), LARGE_RATIO)
        report_own_figures(step, 500)
    if "deep" in args.only and on_device:
        step = make_step(16, 8, args.device, depth=150)
        met &= report("150 layers with AdamW", *alternate(step, 20, few_blocks), DEEP_RATIO)
    if "resnet" in args.only and on_device:
        met &= report("ResNet-50", *alternate(resnet_step(args.device), 10, 9), LARGE_RATIO)
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
