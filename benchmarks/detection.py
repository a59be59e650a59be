"""Accuracy and speed of detection on seeded synthetic runs. Exits 1 if a target is missed.

python benchmarks/detection.py [--seed N] [--series N] [--speed]
"""

import argparse
import sys
import time
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
from scipy import signal

from stepprof.analysis.detection import Detection, Series, detect

PERIODIC = (
    "whole",
    "dense",
    "fractional",
    "jitter",
    "random_walk",
    "missing_beats",
    "clock",
    "several",
    "nested",
    "bursts",
    "with_sporadic",
    "epoch_reset",
    "short",
    "logged",
    "faint",
)
APERIODIC = (
    "healthy",
    "sporadic",
    "third_slow",
    "sporadic_bursts",
    "noisy_patches",
    "short_sporadic",
    "shift",
    "drift",
)


@dataclass
class Case:
    """A run whose truth is known. Stalls are added to `normal`, in units of `level`."""

    level: np.ndarray
    normal: np.ndarray
    sigma: float
    extra: np.ndarray
    periods: list[float] = field(default_factory=list)
    period_s: float | None = None
    shifts: list[int] = field(default_factory=list)
    warmup: int = 0
    stride: int = 1

    def series(self) -> Series:
        seconds = self.normal + self.extra * self.level
        starts = (np.cumsum(seconds) - seconds) * self.stride
        spans = np.full(len(seconds), self.stride) if self.stride > 1 else None
        return Series(np.arange(len(seconds)) * self.stride, starts, seconds, spans)


def draw_log(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def make_background(rng: np.random.Generator, size: int, shifts: int) -> Case:
    """Noise of 1 to 12%, correlated up to 0.8, and lognormal, gamma or exponential."""
    sigma, memory = draw_log(rng, 0.01, 0.12), rng.uniform(0, 0.8)
    shocks = [rng.lognormal(0, 0.5, size), rng.gamma(4, 1, size), rng.exponential(1, size)]
    noise = signal.lfilter([1], [1, -memory], (pick := shocks[rng.integers(3)]) - pick.mean())
    level = np.full(size, draw_log(rng, 0.002, 2))
    rows = sorted(rng.choice(np.arange(2, 9), shifts, replace=False) * size // 10)
    rows = [int(row + rng.integers(size // 30)) for row in rows]
    for row in rows:
        level[row:] *= rng.uniform(1.15 + 2 * sigma, 2) ** rng.choice([-1, 1])
    normal = level * np.maximum(1 + sigma * noise / noise.std(), 0.3)
    return Case(level, normal, sigma, np.zeros(size), shifts=rows)


def make_case(family: str, rng: np.random.Generator) -> Case:
    short = family.startswith("short")
    size = int(draw_log(rng, 40, 200) if short else draw_log(rng, 400, 5000))
    shifts = 0 if short or family in ("healthy", "drift") else int(rng.choice([0, 0, 1, 2]))
    case = make_background(rng, size, int(rng.integers(1, 4)) if family == "shift" else shifts)
    lowest = max(0.5, 12 * case.sigma)  # anything lower is a slow step only by opinion
    height = draw_log(rng, lowest * 1.25, 30)
    period = int(draw_log(rng, 5, min(size / 10, 300))) if not short else 0

    def stall(rows, height=height):
        rows = np.floor(np.asarray(rows, dtype=float)).astype(int)
        rows = rows[(rows >= 0) & (rows < size)]
        case.extra[rows] += height * rng.uniform(0.8, 1.2, len(rows))

    def grid(period):
        case.periods.append(period * case.stride)
        return np.arange(rng.integers(int(period)), size, period, dtype=float)

    def scatter(rate, low=lowest, high=30):
        for row in np.flatnonzero(rng.random(size) < rate):
            stall([row], draw_log(rng, low * 1.25, high))

    match family:
        case "whole":
            stall(grid(period))
        case "dense":
            stall(grid(int(rng.integers(2, 5))))
        case "fractional":
            stall(grid(draw_log(rng, 3, size / 10)))
        case "jitter":
            beats = grid(period)
            stall(beats + 0.5 + rng.uniform(-0.1, 0.1, len(beats)) * period)
        case "random_walk":
            beats = np.cumsum(period * rng.uniform(0.9, 1.1, size))
            beats = beats[beats < size]
            case.periods.append(float(np.diff(beats).mean()))
            stall(beats)
        case "missing_beats":
            beats = grid(period)
            stall(rng.permutation(beats)[round(rng.uniform(0.1, 0.3) * len(beats)) :])
        case "clock":
            plant_timer(case, max(period, 8), height, restarts=rng.random() < 0.5)
        case "several":
            pairs = [(10, 25), (7, 50), (10, 15), (4, 37), (19, 20), (16, 39), (3, 40)]
            for each in pairs[rng.integers(len(pairs))]:
                case.periods.append(each)
                stall(np.arange(0, size, each), draw_log(rng, lowest * 1.25, 30))
        case "nested":
            case.periods += [10, 50]
            stall(np.arange(0, size, 10))
            stall(np.arange(0, size, 50), height * rng.uniform(3, 10))
        case "bursts":
            beats = grid(max(period, 9))
            for offset in range(rng.integers(2, 4)):
                stall(beats + offset)
        case "with_sporadic":
            stall(grid(period))
            scatter(min(rng.uniform(0.3, 1.5) / period, 0.05))
        case "epoch_reset":
            period = min(period, size // 25)
            epoch = int(period * rng.integers(5, 12) + rng.integers(period // 2, period))
            case.periods.append(period)
            stall(np.flatnonzero(np.arange(size) % epoch % period == period - 1))
        case "short":
            period = max(size // int(rng.integers(4, 12)), 3)
            case.periods.append(period)
            stall(np.arange(rng.choice([0, period - 1]), size, period), rng.uniform(10, 50))
            scatter(0.04, lowest, 4)
        case "logged":
            case.stride = int(rng.choice([10, 20, 50, 200]))
            stall(grid(period + rng.choice([0, 0.5])))
        case "faint":
            beats = grid(int(draw_log(rng, 4, size / 40)))
            case.normal[beats.astype(int)] *= 1 + max(rng.uniform(1.5, 2.5) * case.sigma, 0.03)
        case "sporadic":
            scatter(draw_log(rng, 0.002, 0.1))
        case "third_slow":
            stall(np.flatnonzero(rng.random(size) < 1 / 3))
        case "sporadic_bursts":
            for row in np.flatnonzero(rng.random(size) < draw_log(rng, 0.002, 0.02)):
                stall(row + np.arange(rng.integers(1, 6)))
        case "noisy_patches":
            for row in rng.integers(size, size=rng.integers(1, 4)):
                stall(row + np.flatnonzero(rng.random(size // 12) < 0.2))
        case "short_sporadic":
            scatter(rng.uniform(0.02, 0.12))
        case "drift":
            start = rng.choice([0, rng.uniform(0, 0.5)])
            ramp = np.maximum(np.linspace(0, 1, size) - start, 0) / (1 - start)
            growth = 1 + draw_log(rng, 0.3, 4) * ramp ** rng.choice([1, 2])
            case.level, case.normal = case.level * growth, case.normal * growth
    case.warmup = int(rng.choice([0, 1, 1, 3] if short else [0, 1, 3, 8]))
    case.extra[: case.warmup] += np.geomspace(rng.uniform(5, 100), 2, case.warmup)
    while case.extra[case.warmup] > 0:  # a stall at the very start cannot be told from warm-up
        case.warmup += 1
    return case


def plant_timer(case: Case, steps: int, height: float, restarts: bool) -> None:
    """A stall every so many seconds, in a run whose pace changes."""
    pace = np.linspace(1, 1.4, len(case.level))
    case.level, case.normal = case.level * pace, case.normal * pace
    stall_s = height * case.level.max()
    interval_s = steps * float(case.level.max()) + stall_s
    now, due, times = 0.0, interval_s, []
    for row, seconds in enumerate(case.normal):
        if now >= due:
            times.append(now)
            case.extra[row] = stall_s / case.level[row]
            due = (now if restarts else due) + interval_s
        now += seconds + case.extra[row] * case.level[row]
    case.period_s = float(np.diff(times).mean())


def judge(family: str, case: Case, found: Detection) -> Counter:
    truth = set(np.flatnonzero(case.extra[case.warmup :] > 0) + case.warmup)
    slow = set(found.slow.tolist())
    tally = Counter(series=1)
    if family != "faint":
        tally.update(hits=len(truth & slow), errors=len(truth ^ slow))
    if case.period_s:
        claimed, wanted = [each.period_s or 0 for each in found.rhythms], [case.period_s]
    else:
        claimed, wanted = [each.period for each in found.rhythms], case.periods
    close = np.abs(np.divide.outer(claimed, wanted) - 1) <= 0.02
    if wanted:  # every period, and nothing else
        tally.update(periodic=1, right=int(close.any(axis=0).all() and close.any(axis=1).all()))
        if not case.period_s:
            tally.update(false_clock=int(any(each.period_s for each in found.rhythms)))
    else:
        tally.update(aperiodic=1, false=int(bool(claimed)))
    if family not in ("drift", "clock"):
        near = np.abs(np.subtract.outer([each.row for each in found.shifts], case.shifts)) <= 10
        exact = near.any(axis=0).all() and near.any(axis=1).all() and not found.drifts
    else:
        exact = family == "clock" or (len(found.drifts) == 1 and not found.shifts)
    tally.update(changes=int(exact), warmup=int(abs(found.warmup.sum() - case.warmup) <= 1))
    return tally


def measure(seed: int, count: int) -> dict[str, Counter]:
    tallies = {}
    for number, family in enumerate(PERIODIC + APERIODIC):
        tallies[family] = Counter()
        for index in range(count):
            case = make_case(family, np.random.default_rng([seed, number, index]))
            tallies[family].update(judge(family, case, detect(case.series())))
    return tallies


def f1(tally: Counter) -> float:
    return 2 * tally["hits"] / (2 * tally["hits"] + tally["errors"])


def report_accuracy(tallies: dict[str, Counter]) -> bool:
    def share(tally: Counter, part: str, whole: str) -> str:
        return f"{tally[part] / tally[whole]:.1%}" if tally[whole] else "-"

    total = sum(tallies.values(), Counter())
    row = "{:16}{:>7}{:>9}{:>14}{:>13}{:>14}{:>9}".format
    print(row("family", "F1", "period", "false period", "false clock", "shift, drift", "warm-up"))
    for family, tally in {**tallies, "all": total}.items():
        shares = [
            share(tally, "right", "periodic"),
            share(tally, "false", "aperiodic"),
            share(tally, "false_clock", "periodic"),
            share(tally, "changes", "series"),
            share(tally, "warmup", "series"),
        ]
        print(row(family, f"{f1(tally):.3f}" if tally["hits"] else "-", *shares))
    healthy = tallies["healthy"]
    print(f"{healthy['errors']} slow steps in {healthy['series']} healthy series")
    return check(
        {
            "F1 of slow steps at least 0.98": f1(total) >= 0.98,
            "period within 2% in at least 97%": total["right"] >= 0.97 * total["periodic"],
            "a false period in at most 1%": total["false"] <= 0.01 * total["aperiodic"],
        }
    )


def report_speed(seed: int) -> bool:
    rng = np.random.default_rng(seed)
    targets = {}
    for size, limit_s in ((10_000, 0.03), (1_000_000, 2.0)):
        slow_rows = {
            "healthy": np.zeros(size, bool),
            "periodic": np.arange(size) % 10 == 0,
            "sporadic": rng.random(size) < 0.1,
        }
        for name, slow in slow_rows.items():
            case = make_background(rng, size, 1)
            case.extra[slow] = 10
            series, times = case.series(), []
            for _ in range(3):
                start = time.perf_counter()
                detect(series)
                times.append(time.perf_counter() - start)
            label = (
                f"{size:,} steps, {name}: {min(times) * 1e3:.0f} ms, at most {limit_s * 1e3:.0f}"
            )
            targets[label] = min(times) <= limit_s
    return check(targets)


def check(targets: dict[str, bool]) -> bool:
    for name, met in targets.items():
        print("met   " if met else "MISSED", name)
    return all(targets.values())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=2024)
    parser.add_argument("--series", type=int, default=200, help="in each family")
    parser.add_argument("--speed", action="store_true", help="measure speed instead of accuracy")
    args = parser.parse_args()
    met = (
        report_speed(args.seed) if args.speed else report_accuracy(measure(args.seed, args.series))
    )
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
