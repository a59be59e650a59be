"""Each line's share of a loop by its own timer, by stepprof and by py-spy.

    python benchmarks/sampling.py

The loops mix milliseconds of Python, of a C call that holds the GIL, of a tensor op and of sleep.
Each tool has a run of its own and is compared with that run's timers. The first run installs py-spy
from PyPI into build/py-spy. It exits 1 if stepprof is more than 5 points off on any line.
"""

import argparse
import json
import re
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

from peers.environment import PROFILERS, install

import stepprof
from stepprof.api.sources import load
from stepprof.capture.core.inspection.budget import EARLY_INTERVAL_S

PROGRAM = Path(__file__).resolve().parents[1] / "tests" / "programs" / "mixed_lines.py"
MIXES = [
    "python=3,op=1,sleep=1",
    "python=1,op=1",
    "c_call=4,sleep=2",
    "python=1,c_call=1,op=1,sleep=1",
    "python=4,c_call=2,op=3,sleep=4",
]
MIXES_BESIDE_A_THREAD = ["sleep=1", "python=2,op=1,sleep=1"]
MAX_POINTS = 5.0
PY_SPY_HZ = round(1 / EARLY_INTERVAL_S)
GAP_S = 1e-5  # far longer than a turn of a loop that only reads the clock


class Shares(NamedTuple):
    """In percent, by the kind of line."""

    timed: dict[str, float]
    sampled: dict[str, float]

    @property
    def worst_error(self) -> float:
        return max(abs(self.sampled[kind] - share) for kind, share in self.timed.items())


def run(arguments: list[str], launcher: tuple[str, ...] = ()) -> dict[str, Any]:
    command = [*launcher, sys.executable, str(PROGRAM), "--with-torch", *arguments]
    result = subprocess.run(command, capture_output=True, text=True)
    # The output decides, since py-spy may report an error when its program ends first.
    for line in result.stdout.splitlines():
        if line.startswith("{"):
            return dict(json.loads(line))
    raise RuntimeError(result.stderr.strip())


def shares(result: dict[str, Any], by_line: dict[int, float]) -> Shares:
    timed = result["seconds"]
    return Shares(
        {kind: 100 * seconds / result["loop_s"] for kind, seconds in timed.items()},
        {k: 100 * by_line.get(n, 0) / sum(by_line.values()) for k, n in result["lines"].items()},
    )


def by_stepprof(arguments: list[str]) -> Shares:
    with tempfile.TemporaryDirectory() as folder:
        result = run([*arguments, "--out", folder])
        (timeline,) = load(folder).timelines
    by_line: dict[int, float] = {}
    samples = timeline.samples[timeline.samples["thread"] == 0]
    for stack, seconds in samples[["stack", "seconds"]].tolist():
        for frame in timeline.stacks[stack]:
            if frame.function == "loop":
                by_line[frame.line] = by_line.get(frame.line, 0.0) + seconds
    return shares(result, by_line)


def by_py_spy(py_spy: Path, arguments: list[str]) -> Shares:
    with tempfile.TemporaryDirectory() as folder:
        stacks = Path(folder, "stacks.txt")
        options = f"record --idle --rate {PY_SPY_HZ} --format raw --output".split()
        result = run(arguments, (str(py_spy), *options, str(stacks), "--"))
        found = re.findall(rf";loop \([^)]*{PROGRAM.name}:(\d+)\).* (\d+)\n", stacks.read_text())
    by_line: Counter[int] = Counter()
    for line, count in found:
        by_line[int(line)] += int(count)
    return shares(result, dict(by_line))


def print_shares(title: str, mix: str, tools: dict[str, Shares]) -> None:
    print(f"\n{title}\n{'':12}" + "".join(f"{'timer':>10}{name:>10}" for name in tools))
    for kind in re.findall(r"(\w+)=", mix):
        cells = (f"{each.timed[kind]:9.1f}%{each.sampled[kind]:9.1f}%" for each in tools.values())
        print(f"{kind:12}" + "".join(cells))
    errors = "".join(f"{each.worst_error:19.1f} " for each in tools.values())
    print(f"{'worst error':12}{errors}", flush=True)


def print_step_beside_a_thread(mix: str, seconds: float) -> None:
    measure = runpy.run_path(str(PROGRAM))["measure"]
    plain, profiled = [], []
    for _ in range(5):
        plain.append(measure(mix, seconds / 5, beside="python")["step_s"])
        with tempfile.TemporaryDirectory() as folder:
            profiled.append(measure(mix, seconds / 5, beside="python", out=folder)["step_s"])
    without, with_it = (1e3 * statistics.median(each) for each in (plain, profiled))
    print(f"{mix}: {without:.2f} ms without stepprof, {with_it:.2f} ms with it", flush=True)


def gaps_in_python(seconds: float) -> list[float]:
    """The moments for which a loop of plain Python was held up."""
    gaps, last = [], time.perf_counter()
    until = last + seconds
    while last < until:
        now = time.perf_counter()
        if now - last > GAP_S:
            gaps.append(now - last)
        last = now
    return gaps


def print_cost_of_a_sample() -> None:
    """Plain Python is the worst case: a sample during an op or a sleep interrupts nothing."""
    steps, step_s, costs = 20, 0.01, []
    for _ in range(15):
        plain = sum(sum(gaps_in_python(step_s)) for _ in range(steps))
        with tempfile.TemporaryDirectory() as out, stepprof.profile(out, quiet=True) as profile:
            profiled = sum(sum(gaps_in_python(step_s)) for _ in profile.steps(range(steps)))
        costs.append((profiled - plain) / (steps * step_s / EARLY_INTERVAL_S))
    print(f"\nA sample holds up plain Python for {1e6 * statistics.median(costs):.0f} µs.")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=4.5, help="the length of each run")
    parser.add_argument("--no-py-spy", action="store_true")
    options = parser.parse_args()
    py_spy = None
    if not options.no_py_spy:
        requirements = [each for each in PROFILERS if each.startswith("py-spy")]
        py_spy = install("py-spy", requirements).with_name("py-spy")
    worst: dict[str, float] = {}
    for mix in MIXES:
        for place, flags in (("on the main thread", []), ("off it", ["--thread"])):
            arguments = [mix, "--seconds", str(options.seconds), *flags]
            tools = {"stepprof": by_stepprof(arguments)}
            if py_spy is not None:
                tools["py-spy"] = by_py_spy(py_spy, arguments)
            print_shares(f"{mix} (ms), {place}", mix, tools)
            for name, each in tools.items():
                worst[name] = max(worst.get(name, 0.0), each.worst_error)
    print("\nThe median step beside a busy Python thread")
    for mix in MIXES_BESIDE_A_THREAD:
        print_step_beside_a_thread(mix, options.seconds)
    print_cost_of_a_sample()
    errors = ", ".join(f"{name} {points:.1f}" for name, points in worst.items())
    print(f"\nWorst error in points: {errors}. The target for stepprof is {MAX_POINTS:.0f}.")
    return int(worst["stepprof"] > MAX_POINTS)


if __name__ == "__main__":
    sys.exit(main())
