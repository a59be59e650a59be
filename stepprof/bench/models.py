"""Time a model's step on each framework in turns, alone and under DDP."""

import ast
import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

from stepprof.bench.frameworks import Framework
from stepprof.bench.loading import describe_error
from stepprof.bench.process import Worker, WorkerError
from stepprof.capture.core.threads.cpu_time import core_count
from stepprof.errors import StepprofError

WARM_UP_STEPS = 2
MAX_ROUNDS = 10


@dataclass(frozen=True)
class ModelPlan:
    file: Path
    function: str
    settings: dict[str, Any]
    batch_sizes: Sequence[int]
    ranks: Sequence[int]
    device: str
    steps: int
    timeout_s: float  # for one step


@dataclass
class ModelRow:
    batch_size: int  # of each rank
    ranks: int
    framework: str
    device: str
    threads: int  # of each rank
    step_s: float | None = None
    relative_speed: float | None = None  # PyTorch's time over OneFlow's
    interval: tuple[float, float] | None = None  # 95%, of relative_speed
    error: str | None = None
    settings: dict[str, str] = field(default_factory=dict)
    rounds_s: list[float] = field(default_factory=list)  # the time of a step in each round


def parse_model(text: str) -> tuple[Path, str]:
    """Split FILE.py:FUNCTION. The file is only parsed here: it runs in the workers."""
    name, _, function = text.rpartition(":")
    if not name or not function.isidentifier():
        raise StepprofError(f"{text} names no model: write FILE.py:FUNCTION")
    try:
        tree = ast.parse(Path(name).read_bytes(), name)
    except (OSError, SyntaxError, ValueError) as error:
        raise StepprofError(f"{name} could not be read: {describe_error(error)}") from error
    words = {
        getattr(node, key, None) for node in ast.walk(tree) for key in ("name", "asname", "id")
    }
    if not words & {function, "*"}:
        known = ", ".join(node.name for node in tree.body if isinstance(node, ast.FunctionDef))
        raise StepprofError(f"{name} has no function {function}: it defines {known or 'none'}")
    return Path(name).resolve(), function


def parse_settings(options: Sequence[str]) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for option in options:
        name, equals, settings[name] = option.partition("=")
        if not (equals and name.isidentifier()):
            raise StepprofError(f"--set {option}: write NAME=VALUE")
        with contextlib.suppress(ValueError, SyntaxError):
            if isinstance(value := ast.literal_eval(settings[name]), int | float | str | None):
                settings[name] = value
    return settings


def measure_models(
    plan: ModelPlan, frameworks: Sequence[Framework], report: Callable[[str, float], None]
) -> list[ModelRow]:
    """`report` is told what is being measured, and what share of the work that is."""
    rows = []
    for ranks in plan.ranks:
        threads = max(1, core_count() // ranks)
        workers = [Worker(f.name, f.python, plan.device, threads, ranks) for f in frameworks]
        with contextlib.ExitStack() as stack:
            for worker in workers:
                stack.callback(worker.close)
            for batch_size in plan.batch_sizes:
                cells = [
                    ModelRow(batch_size, ranks, f.name, plan.device, threads) for f in frameworks
                ]
                for row, framework in zip(cells, frameworks, strict=True):
                    if plan.device == "cuda" and framework.gpus < ranks:
                        row.error = f"each rank needs a GPU, and it finds {framework.gpus}"
                _take_turns(plan, list(zip(cells, workers, strict=True)), report)
                summarise(cells)
                rows += cells
    return rows


def _take_turns(
    plan: ModelPlan, turns: list[tuple[ModelRow, Worker]], report: Callable[[str, float], None]
) -> None:
    """Alternate in the order A B, B A, so that a drift in the machine's speed favours neither."""

    def ask(row: ModelRow, worker: Worker, do: str, waits: int, **request: Any) -> Any:
        if row.error is None:
            try:
                return worker.ask(do, plan.timeout_s * waits, **request)
            except WorkerError as error:
                row.error, row.rounds_s = str(error), []
        return None

    label = f"batch {turns[0][0].batch_size}, ranks {turns[0][0].ranks}"
    share = 1 / len(plan.ranks) / len(plan.batch_sizes) / (plan.steps + WARM_UP_STEPS)
    report(label, share * WARM_UP_STEPS)
    model = {"file": str(plan.file), "function": plan.function, "settings": plan.settings}
    for row, worker in turns:
        row.settings = ask(row, worker, "build_model", 1, batch_size=row.batch_size, **model) or {}
        ask(row, worker, "time_steps", WARM_UP_STEPS, steps=WARM_UP_STEPS)
    rounds = min(plan.steps, MAX_ROUNDS)
    for number in range(rounds):
        steps = len(range(number, plan.steps, rounds))
        report(label, share * steps)
        for row, worker in turns[:: -1 if number % 2 else 1]:
            if seconds := ask(row, worker, "time_steps", steps, steps=steps):
                row.rounds_s.append(seconds)


def summarise(cells: Sequence[ModelRow]) -> None:
    """Means are geometric, so the relative speed is exactly the ratio of the two times."""
    timed = [row for row in cells if row.rounds_s]
    for row in timed:
        row.step_s = float(stats.gmean(row.rounds_s))
    if len(timed) < 2:
        return
    logs = np.log(timed[0].rounds_s) - np.log(timed[1].rounds_s)
    ratio = math.exp(logs.mean())
    for row in timed:
        row.relative_speed = ratio
        if len(logs) > 1:
            factor = math.exp(stats.t.ppf(0.975, len(logs) - 1) * stats.sem(logs))
            row.interval = (ratio / factor, ratio * factor)
