"""How long `stepprof.analyze` takes on a long run, as a sequence and as a recording.

    python benchmarks/analysis_speed.py
    python benchmarks/analysis_speed.py --profile    # where the time goes

The runs are generated: steps of 10 ms, a tenth of which stall for 50 ms on one line, either on a
beat or at random. It exits 1 if it misses a target or the stall.
"""

import argparse
import cProfile
import pstats
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import stepprof
from stepprof.capture.core.inspection.budget import USUAL_INTERVAL_S
from stepprof.capture.sampling.sampler import FLUSH_INTERVAL_S
from stepprof.recording.format import SUFFIX
from stepprof.recording.model import PHASES, Floats
from stepprof.recording.old_formats import FORMAT_2_TABLES
from stepprof.recording.writer import Writer
from stepprof.steps import calls

MAX_MILLION_S, MAX_GROWTH = 3.0, 12
STEP_S, STALL_S, PERIOD = 0.01, 0.05, 10
PHASE_SHARES = (0.05, 0.3, 0.5, 0.1)  # of a normal step; the rest is "other"
STACKS, LIBRARY_DEPTH = 200, 12
STALL_STACK, STALL_LINE = STACKS + 1, 999
FIRST_CALL, CODE, LOOP = 1000, 1, 1  # These are ids, in notes.


def plan_steps(count: int, pattern: str) -> tuple[Floats, Floats]:
    """Each step's normal time, and its stall."""
    random = np.random.default_rng(0)
    on_beat = np.arange(count) % PERIOD == PERIOD - 1
    slow = on_beat if pattern == "periodic" else random.permutation(on_beat)
    normal, stalls = random.lognormal(0, 0.05, (2, count))
    return STEP_S * normal, STALL_S * stalls * slow


def write_stacks(writer: Writer) -> None:
    library = [STALL_STACK + depth for depth in range(1, LIBRARY_DEPTH)]
    for number in library:
        writer.note("frame", number, "site-packages/torch/nn/module.py", number, "call", False, "")
    for number in range(1, STACKS + 1):
        writer.note("frame", number, "train.py", number % 20 + 1, "train", True, "work()")
        writer.note("stack", number, [number, *library[: number % LIBRARY_DEPTH]])
    writer.note("frame", STALL_STACK, "train.py", STALL_LINE, "train", True, "upload()")
    writer.note("stack", STALL_STACK, [STALL_STACK])


def write_calls(writer: Writer) -> None:
    """A fetch, a forward pass, a backward pass and an update, on four lines of one loop."""
    for kind in range(len(PHASE_SHARES)):
        stack = kind + 1
        writer.note("place", stack, [CODE, stack % 20 + 1], [LOOP], [0], [LOOP])
        writer.note("call", FIRST_CALL + kind, kind, stack, kind, 0, 0, [])


def write_recording(path: Path, normal: Floats, stalls: Floats) -> None:
    """Spans, counters, samples and flushes, each as often as capture writes them."""
    writer, random = Writer(), np.random.default_rng(1)
    writer.declare(FORMAT_2_TABLES)
    writer.open(str(path), {"started": time.time(), "rank": 0, "world_size": 1, "restart": 0})
    writer.note("info", {"framework": "pytorch"})
    write_stacks(writer)
    write_calls(writer)
    stacks = random.integers(1, STACKS + 1, len(normal)).tolist()
    sampled = (random.random(len(normal)) < STEP_S / USUAL_INTERVAL_S).tolist()
    now = cpu_s = next_flush = 0.0
    for work_s, stall_s, stack, is_sampled in zip(
        normal.tolist(), stalls.tolist(), stacks, sampled, strict=True
    ):
        writer.row("host", now, cpu_s, cpu_s, cpu_s / 50, int(now), now / 1e3, 2e9, now * 1e4, 0, 0)
        at = now
        for kind, share in enumerate(PHASE_SHARES):
            size = 4096 * (kind == calls.FORWARD)
            writer.row("spans", at, at + work_s * share, FIRST_CALL + kind, 0, size)
            at += work_s * share
        if is_sampled:
            writer.row("samples", now + work_s / 2, stack, USUAL_INTERVAL_S, stack % calls.OTHER, 0)
        if stall_s:
            other = PHASES.index("other")
            writer.row("samples", now + work_s + stall_s / 2, STALL_STACK, stall_s, other, 0)
        now, cpu_s = now + work_s + stall_s, cpu_s + work_s
        if now >= next_flush:
            next_flush = now + FLUSH_INTERVAL_S
            writer.row("machine", now, 0, 0)
            writer.flush()
    writer.note("end", now)
    writer.flush()
    writer.close()


def make_source(kind: str, pattern: str, count: int, folder: Path) -> Path | list[float]:
    normal, stalls = plan_steps(count, pattern)
    if kind == "sequence":
        return list((normal + stalls).tolist())
    path = folder / f"{pattern}-{count}{SUFFIX}"
    write_recording(path, normal, stalls)
    return path


def time_analysis(source: Path | list[float], pattern: str) -> float:
    began = time.perf_counter()
    report = stepprof.analyze(source)
    seconds = time.perf_counter() - began
    found = [(each.pattern, each.site and each.site.line) for each in report.findings]
    if found[:1] != [(pattern, STALL_LINE if isinstance(source, Path) else None)]:
        sys.exit(f"the {pattern} stall is not the first finding: {found}")
    return seconds


def measure(kind: str, pattern: str, args: argparse.Namespace) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        counts = (args.steps // 10, args.steps)
        sources = [make_source(kind, pattern, count, Path(folder)) for count in counts]
        time_analysis(sources[0], pattern)  # imports
        rounds = [[time_analysis(each, pattern) for each in sources] for _ in range(args.repeats)]
        short, long = map(statistics.median, zip(*rounds, strict=True))
        print(
            f"{kind}, {pattern}: {counts[0]:,} steps in {short:.2f} s, "
            f"{counts[1]:,} in {long:.2f} s, {long / short:.1f} times as long",
            flush=True,
        )
        if args.profile:
            with cProfile.Profile() as profile:
                stepprof.analyze(sources[1])
            pstats.Stats(profile).sort_stats("cumulative").print_stats("stepprof", 30)
    return long <= MAX_MILLION_S * args.steps / 1e6 and long <= MAX_GROWTH * short


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--steps", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--profile", action="store_true")
    args = parser.parse_args()
    kinds, patterns = ("sequence", "recording"), ("periodic", "sporadic")
    met = [measure(kind, pattern, args) for kind in kinds for pattern in patterns]
    print(f"targets: a million steps in {MAX_MILLION_S} s, and at most {MAX_GROWTH} times as long")
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
