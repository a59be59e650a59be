"""The account of a normal step, against the lines' own timers and against torch.profiler.

    python benchmarks/normal_step.py

On a device it also compares the modules' device times with the known lengths of their kernels.
It exits 1 if a line is more than 5 points off, or a tenth of the modules' time is misplaced.
"""

import json
import runpy
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

import stepprof

PROGRAMS = Path(__file__).resolve().parents[1] / "tests" / "programs"
MAX_POINTS, MAX_MISPLACED = 5.0, 0.1
STEPS, PROFILED_STEPS, ROUNDS = 600, 20, 3
KINDS = ("python", "c_call", "op", "sleep")
MATRIX = torch.rand(384, 384)
KERNEL_MS = {"blocks.0.attn": (4, 12), "blocks.1.mlp": (8, 4), "shared": (6, 10)}


def mixed_lines() -> torch.Tensor:
    """Returns each line's seconds. They are the four that begin at FIRST_LINE."""
    times = [time.perf_counter()]
    _ = [n * n for n in range(60_000)], times.append(time.perf_counter())
    _ = sum(range(100_000)), times.append(time.perf_counter())
    _ = MATRIX @ MATRIX, times.append(time.perf_counter())
    _ = time.sleep(0.002), times.append(time.perf_counter())
    return torch.tensor(np.diff(times), dtype=torch.float32)


FIRST_LINE = mixed_lines.__code__.co_firstlineno + 3


class TimedSamples(Dataset[torch.Tensor]):
    def __len__(self) -> int:
        return STEPS

    def __getitem__(self, index: int) -> torch.Tensor:
        return mixed_lines()


def account_of(train: Callable[[], None]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as out:
        with stepprof.profile(out, quiet=True):
            train()
        return dict(stepprof.analyze(out).to_dict()["normal_step"])


def line_error(start_method: str | None) -> float:
    """The worst line's error, in points of the four lines' time."""
    model, timed = nn.Linear(4, 1), []
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    def train() -> None:
        options = {"num_workers": 1, "multiprocessing_context": start_method}
        loader = DataLoader(TimedSamples(), **options) if start_method else range(STEPS)
        for batch in loader:
            timed.append(batch[0] if start_method else mixed_lines())
            model(torch.ones(4)).backward()
            optimizer.step()

    step, found = account_of(train), np.zeros(len(KINDS))
    for line in step["worker_lines" if start_method else "lines"]:
        site = line["site"]
        if site and site["file"] == __file__ and 0 <= site["line"] - FIRST_LINE < len(KINDS):
            found[site["line"] - FIRST_LINE] += line["share" if start_method else "seconds"]
    truth = torch.stack(timed).sum(0).numpy()
    truth, found = 100 * truth / truth.sum(), 100 * found / found.sum()
    cells = [f"{k} {a:.0f}/{b:.0f}" for k, a, b in zip(KINDS, truth, found, strict=True)]
    error = float(np.abs(found - truth).max())
    print(f"{start_method or 'in the loop':12}{', '.join(cells)}; worst {error:.1f}", flush=True)
    return error


def profiled_seconds(model: nn.Module, step: Callable[[], None]) -> dict[tuple[str, str], float]:
    """By module and pass, with the children included. Sequence numbers tie backward to forward."""
    ranges, hooks = [], []
    for name, module in model.named_modules():

        def enter(*_: object, name: str = name) -> None:
            ranges.append(torch.profiler.record_function(f"module {name}").__enter__())

        hooks.append(module.register_forward_pre_hook(enter))
        hooks.append(module.register_forward_hook(lambda *_: ranges.pop().__exit__(*[None] * 3)))
    seconds = defaultdict(list)
    for _ in range(PROFILED_STEPS):
        with torch.profiler.profile() as profiler:
            step()
        for key, value in one_steps_seconds(profiler.events()).items():
            seconds[key].append(value)
    for hook in hooks:
        hook.remove()
    return {key: float(np.median(values)) for key, values in seconds.items()}


def one_steps_seconds(events: list[Any]) -> dict[tuple[str, str], float]:
    def modules_around(event: Any) -> list[str]:
        own = [event.name.removeprefix("module ")] * event.name.startswith("module ")
        return own + (modules_around(event.cpu_parent) if event.cpu_parent else [])

    seconds: dict[tuple[str, str], float] = defaultdict(float)
    owners: dict[int, list[str]] = {}
    for event in sorted(events, key=lambda each: each.time_range.start):
        if event.name.startswith("autograd::engine"):
            for name in owners.get(event.sequence_nr, ()):
                seconds[name, "backward_s"] += event.cpu_time_total / 1e6
        elif event.name.startswith("aten::") and (around := modules_around(event)):
            owners[event.sequence_nr] = around if event.sequence_nr >= 0 else []
            # Ops alone are added up, since the ranges around them cost time of their own.
            for name in around * event.cpu_parent.name.startswith("module "):
                seconds[name, "forward_s"] += event.cpu_time_total / 1e6
    return seconds


def misplaced(one: dict[str, float], other: dict[str, float]) -> float:
    """The share of the time that the two give to different modules."""

    def own_shares(seconds: dict[str, float]) -> np.ndarray:
        own = dict(seconds)
        for name in filter(None, seconds):
            holder = name.rpartition(".")[0]
            while holder not in own:
                holder = holder.rpartition(".")[0]
            own[holder] -= seconds[name]
        return np.array([own[name] for name in one]) / seconds[""]

    return float(np.abs(own_shares(one) - own_shares(other)).sum() / 2)


def module_error(name: str) -> float:
    """The two run one after the other on a machine whose speed wanders, so they take turns."""
    parts, program = [], runpy.run_path(str(PROGRAMS / "healthy.py"))
    program[name].__globals__["train"] = parts.append
    program[name]()
    ((model, loss_of),) = parts
    optimizer = torch.optim.SGD(model.parameters(), lr=0)

    def step() -> None:
        optimizer.zero_grad()
        loss_of().backward()
        optimizer.step()

    def train() -> None:
        for _ in range(STEPS // 4):
            step()

    def one_round() -> list[float]:
        modules, reference = account_of(train)["modules"], profiled_seconds(model, step)
        return [
            misplaced(
                {each["name"]: each[key] for each in modules},
                {each["name"]: reference.get((each["name"], key), 0.0) for each in modules},
            )
            for key in ("forward_s", "backward_s")
        ]

    rounds = np.array([one_round() for _ in range(ROUNDS)])
    forward, backward = np.median(rounds, axis=0)
    print(f"{name:12}forward {forward:.1%}, backward {backward:.1%}; worst {rounds.max():.1%}")
    return float(max(forward, backward))


def device_error() -> float:
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "stepprof", "run", "-o", out]
        program = [str(PROGRAMS / "timed_modules.py"), "on_device"]
        subprocess.run([*command, *program], check=True, capture_output=True)
        modules = {m.name: m for m in stepprof.analyze(out).normal_step.modules}
    found = {n: (modules[n].device_forward_s, modules[n].device_backward_s) for n in KERNEL_MS}
    ratios = np.array(list(found.values()), float) * 1e3 / np.array(list(KERNEL_MS.values()))
    error = float(np.abs(ratios - 1).max())
    print(f"\nOn {torch.cuda.get_device_name()}, the worst module is {error:.1%} off its kernels.")
    return error


def main() -> int:
    print("Each line's share in percent, by its timer / by stepprof")
    points = max(line_error(method) for method in (None, "fork", "spawn", "forkserver"))
    print("\nTime that goes to another module than in torch.profiler")
    errors = [module_error(name) for name in ("mlp", "convnet", "transformer", "lstm", "unet")]
    if torch.cuda.is_available():
        errors.append(device_error())
    print(json.dumps({"worst_line_points": points, "worst_module_share": max(errors)}))
    return int(points > MAX_POINTS or not max(errors) < MAX_MISPLACED)


if __name__ == "__main__":
    sys.exit(main())
