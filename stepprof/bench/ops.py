"""Measure cases on each framework and device, and compare the frameworks."""

import contextlib
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from stepprof.bench.cases import Case
from stepprof.bench.frameworks import NAMES, Framework
from stepprof.bench.process import Worker, WorkerError
from stepprof.capture.core.threads.cpu_time import core_count

BUDGET_S, QUICK_BUDGET_S = 0.5, 0.04  # the timed part of one cell
PROFILED_CALLS = (3, 30)  # the least and the most
# The allowed difference, as a share of the largest output. GPUs multiply float32 in TF32.
TOLERANCE, LOOSE_TOLERANCE = 1e-3, 1e-2

Target = tuple[str, int | None]  # a device, and for the CPU its threads


@dataclass
class OpRow:
    op: str
    args: str
    backward: bool
    framework: str
    device: str
    threads: int | None
    kernel_s: float | None = None
    kernel_iqr_s: float | None = None
    end_to_end_s: float | None = None
    end_to_end_iqr_s: float | None = None
    bytes_per_s: float | None = None
    calls: int | None = None
    bytes: int | None = None
    relative_speed: float | None = None  # PyTorch's end-to-end time over OneFlow's
    outputs_agree: bool | None = None
    disagreement: str | None = None
    kernel_note: str | None = None  # why kernel_s is blank
    error: str | None = None


@dataclass(frozen=True)
class OpPlan:
    file: Path
    cases: dict[int, Case]  # by their place in the file
    budget_s: float
    timeout_s: float


def list_targets(
    frameworks: Sequence[Framework], device: str | None, threads: Sequence[int] | None
) -> list[Target]:
    has_gpu = any(framework.gpus for framework in frameworks)
    on_gpu: list[Target] = [("cuda", None)] if has_gpu and device != "cpu" else []
    counts = () if device == "cuda" else dict.fromkeys(threads or (1, core_count()))
    return [*on_gpu, *(("cpu", count) for count in counts)]


def measure_ops(
    plan: OpPlan,
    frameworks: Sequence[Framework],
    targets: Sequence[Target],
    report: Callable[[str, float], None],
) -> list[OpRow]:
    """`report` is told what is being measured, and what share of the work that is."""
    rows: dict[int, list[OpRow]] = {index: [] for index in plan.cases}
    share = 1 / len(plan.cases) / len(targets)
    for device, threads in targets:
        with contextlib.ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="stepprof-")))
            workers = {
                framework.name: Worker(framework.name, framework.python, device, threads or 1)
                for framework in frameworks
                if device == "cpu" or framework.gpus
            }
            for worker in workers.values():
                stack.callback(worker.close)
            timed = []
            for index, case in plan.cases.items():
                report(case.op, 0.75 * share)
                cells = [
                    OpRow(case.op, case.arguments, case.backward, framework.name, device, threads)
                    for framework in frameworks
                ]
                _time_case(plan, index, cells, workers, folder)
                rows[index] += cells
                timed += [(index, row) for row in cells if row.error is None]
            # Profiling comes last, because a process stays slower once CUPTI has been attached.
            for index, row in timed:
                report(f"{row.op} (kernels)", 0.25 * share * len(plan.cases) / len(timed))
                _time_kernels(plan, index, row, workers[row.framework])
    return [row for cells in rows.values() for row in cells]


def _time_case(
    plan: OpPlan, index: int, cells: list[OpRow], workers: dict[str, Worker], folder: Path
) -> None:
    outputs = [folder / f"{row.framework}.npz" for row in cells]
    for row, path in zip(cells, outputs, strict=True):
        if row.framework not in workers:
            row.error = f"{NAMES[row.framework]} finds no GPU"
            continue
        request = {"file": str(plan.file), "index": index, "save_to": str(path)}
        try:
            result = workers[row.framework].ask(
                "time_op", plan.timeout_s, budget_s=plan.budget_s, **request
            )
        except WorkerError as error:
            row.error = str(error)
            continue
        row.end_to_end_s, row.end_to_end_iqr_s = _median_and_iqr(result["seconds"])
        row.calls, row.bytes = result["calls"], result["bytes"]

    if len(cells) == 2 and cells[0].end_to_end_s and cells[1].end_to_end_s:
        random, loose = plan.cases[index].random, cells[0].device == "cuda"
        agree, disagreement = compare_outputs(outputs[0], outputs[1], random, loose)
        for row in cells:
            row.relative_speed = cells[0].end_to_end_s / cells[1].end_to_end_s
            row.outputs_agree, row.disagreement = agree, disagreement


def _time_kernels(plan: OpPlan, index: int, row: OpRow, worker: Worker) -> None:
    calls = int(np.clip((row.calls or 0) // 4, *PROFILED_CALLS))
    request = {"file": str(plan.file), "index": index, "calls": calls}
    try:
        result = worker.ask("time_kernels", plan.timeout_s, **request)
    except WorkerError as error:
        result = f"profiling failed: {error}"
    if isinstance(result, str):
        row.kernel_note = result
        return
    row.kernel_s, row.kernel_iqr_s = _median_and_iqr(result)
    if row.bytes and row.kernel_s:
        row.bytes_per_s = row.bytes / row.kernel_s


def _median_and_iqr(seconds: Sequence[float]) -> tuple[float, float | None]:
    low, median, high = np.percentile(seconds, [25, 50, 75])
    return float(median), float(high - low) if len(seconds) > 1 else None


def compare_outputs(
    first: Path, second: Path, random: bool, loose: bool
) -> tuple[bool | None, str | None]:
    """Whether two saved calls agree, and if not, how. None where values cannot be compared."""
    with np.load(first) as a, np.load(second) as b:
        ours, theirs = [a[name] for name in a.files], [b[name] for name in b.files]
    if len(ours) != len(theirs):
        return False, f"{len(ours)} outputs against {len(theirs)}"
    for number, (x, y) in enumerate(zip(ours, theirs, strict=True)):
        if x.shape != y.shape:
            return False, f"output {number} has shape {x.shape} against {y.shape}"
        if random:
            continue
        allowed = 0.0
        if x.dtype.kind in "fc":
            share = LOOSE_TOLERANCE if loose or x.dtype == np.float16 else TOLERANCE
            allowed = share * float(np.abs(x[np.isfinite(x)]).max(initial=0))
        wrong = ~np.isclose(x, y, rtol=0, atol=allowed, equal_nan=True)
        if wrong.any():
            return False, (
                f"output {number} differs in {wrong.sum():,} of {x.size:,} values, "
                f"first {x[wrong][0]:g} against {y[wrong][0]:g}"
            )
    return (True if ours and not random else None), None
