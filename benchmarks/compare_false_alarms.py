"""How often `compare` claims a change between identical runs, and how often it finds a real one.

Exits 1 if a target is missed.

python benchmarks/compare_false_alarms.py [--seed N] [--pairs N]
"""

import argparse
import sys
from typing import NamedTuple

import numpy as np
from scipy import signal

from stepprof.analysis.comparison import compare_reports
from stepprof.analysis.figures.summary import StepSummary
from stepprof.analysis.report import Report
from stepprof.recording.model import Recording, Timeline

MOST_FALSE = 0.05
LEAST_FOUND = 0.95


class Program(NamedTuple):
    steps: int = 500
    noise: float = 0.1
    memory: float = 0.0  # the correlation of one step's noise with the next
    spikes: float = 0.0  # the share of steps with a random stall
    period: int = 0
    spread: float = 0.0  # of the level, from run to run
    speed: float = 1.0
    uneven: bool = False  # runs differ in length


PLAIN = Program()
IDENTICAL = {
    "independent noise": (1, PLAIN),
    "correlated noise (0.9)": (1, Program(noise=0.2, memory=0.9)),
    "long memory (0.97)": (1, Program(steps=1000, noise=0.2, memory=0.97)),
    "frequent spikes": (1, Program(spikes=0.03)),
    "rare spikes": (1, Program(spikes=0.004)),
    "periodic stall": (1, Program(steps=205, period=20)),
    "periodic, uneven lengths": (1, Program(steps=205, period=20, memory=0.7, uneven=True)),
    "30 steps": (1, Program(steps=30, noise=0.2, memory=0.5)),
    "5 steps": (1, Program(steps=5)),
    "1% between runs": (1, Program(memory=0.5, spread=0.01)),
    "2 repeats, 5% between runs": (2, Program(steps=100, spread=0.05)),
    "3 repeats, 5% between runs": (3, Program(steps=100, memory=0.7, spread=0.05)),
    "3 repeats, spikes": (3, Program(steps=100, spikes=0.01, spread=0.01)),
}
CHANGED = {
    "stall removed": (1, Program(steps=200, period=10), Program(steps=200)),
    "stall removed, 45 steps": (1, Program(steps=45, period=10), Program(steps=45)),
    "10% faster": (1, Program(memory=0.5), Program(memory=0.5, speed=0.9)),
    "10% faster, with a stall": (1, Program(period=25), Program(period=25, speed=0.9)),
    "10% faster, 3 repeats": (3, Program(spread=0.02), Program(spread=0.02, speed=0.9)),
}


def simulate(program: Program, rng: np.random.Generator) -> Report:
    size = int(program.steps * (rng.uniform(0.5, 1.5) if program.uneven else 1))
    shocks = rng.normal(0, program.noise * np.sqrt(1 - program.memory**2), size + 200)
    seconds = np.exp(signal.lfilter([1], [1, -program.memory], shocks)[200:])
    seconds += (rng.random(size) < program.spikes) * rng.lognormal(2.5, 0.7, size)
    if program.period:
        stalls = seconds[rng.integers(program.period) :: program.period]
        stalls += rng.normal(20, 2, len(stalls))
    seconds[0] += rng.uniform(5, 100)
    seconds *= 0.03 * program.speed * rng.lognormal(0, program.spread)
    return Report(Recording([Timeline.from_durations(seconds)]), StepSummary(count=size))


def list_verdicts(repeats: int, before: Program, after: Program, pairs: int, rng) -> np.ndarray:
    def side(program: Program) -> list[Report]:
        return [simulate(program, rng) for _ in range(repeats)]

    return np.array([compare_reports(side(before), side(after)).verdict for _ in range(pairs)])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=2025)
    parser.add_argument("--pairs", type=int, default=400, help="for each kind of run")
    args = parser.parse_args()
    rng = np.random.default_rng(args.seed)
    missed = False

    def show(name: str, share: float, met: bool) -> None:
        nonlocal missed
        missed |= not met
        print(f"  {name:30}{share:7.1%}{'' if met else '  MISSED'}", flush=True)

    print(f"A change claimed between identical runs (at most {MOST_FALSE:.0%})")
    for name, (repeats, program) in IDENTICAL.items():
        share = np.mean(list_verdicts(repeats, program, program, args.pairs, rng) != "no_change")
        show(name, share, share <= MOST_FALSE)
    print(f"A real gain found (at least {LEAST_FOUND:.0%})")
    for name, (repeats, before, after) in CHANGED.items():
        share = np.mean(list_verdicts(repeats, before, after, args.pairs // 4, rng) == "faster")
        show(name, share, share >= LEAST_FOUND)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
