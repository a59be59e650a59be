"""Do `stepprof bench ops`'s end-to-end times for PyTorch agree with torch.utils.benchmark?

Each built-in case is timed in turns by torch.utils.benchmark, by stepprof's timer in this process,
and by a real worker. The target is 15% on every op above 50 µs, and the exit status is 1 if it is
missed within this process. The worker's ratio also holds what differs between any two processes:
a memory-bound op is a third slower where malloc happens to alternate between two output buffers.
"""

import argparse
import contextlib
import sys
import tempfile
from statistics import median

from torch.utils.benchmark import Timer

from stepprof.bench.cases import BUILT_IN, load_cases
from stepprof.bench.machine import note_other_load
from stepprof.bench.process import Worker
from stepprof.bench.worker.backend import Backend
from stepprof.bench.worker.op import Op, time_op

TOLERANCE, SHORTEST_S = 0.15, 50e-6


def compare(
    index: int, backend: Backend, worker: Worker, out: str, args: argparse.Namespace
) -> tuple[float, float, float]:
    """torch.utils.benchmark's seconds, and our ratio to them in this process and in the worker."""
    op = Op(backend, str(BUILT_IN), index)
    timer = Timer("call()", globals={"call": op.call}, num_threads=args.threads)
    request = {"file": str(BUILT_IN), "index": index, "budget_s": args.seconds, "save_to": out}
    reference, here, there = [], [], []
    for _ in range(args.rounds):
        ours = median(time_op(op, args.seconds, out)["seconds"])
        reference.append(timer.blocked_autorange(min_run_time=args.seconds).median)
        here.append(ours / reference[-1])
        there.append(median(worker.ask("time_op", 60, **request)["seconds"]) / reference[-1])
    return median(reference), median(here), median(there)


def summarise(where: str, ratios: list[float]) -> bool:
    errors = [abs(ratio - 1) for ratio in ratios]
    within = sum(error <= TOLERANCE for error in errors)
    print(
        f"{where}: {within} of {len(errors)} ops above 50 µs agree within {TOLERANCE:.0%}; "
        f"median difference {median(errors):.1%}, largest {max(errors):.1%}."
    )
    return within == len(errors)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--seconds", type=float, default=0.1, help="for each timer in each round")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("-k", default="", help="only cases whose title has this")
    args = parser.parse_args()

    backend = Backend("torch", args.device, args.threads)
    worker = Worker("torch", sys.executable, args.device, args.threads)
    ratios: list[tuple[float, float]] = []
    notes: list[str] = []
    print(f"{'torch':>12} {'here':>6} {'worker':>6}")
    with note_other_load(notes), tempfile.TemporaryDirectory() as out, contextlib.closing(worker):
        for index, case in enumerate(load_cases(BUILT_IN)):
            if args.k in case.title:
                seconds, here, there = compare(index, backend, worker, f"{out}/out.npz", args)
                print(f"{seconds * 1e6:9.1f} µs {here:6.2f} {there:6.2f} {case.title}", flush=True)
                if seconds > SHORTEST_S:
                    ratios.append((here, there))
    if not ratios:
        parser.error("no chosen case takes over 50 µs")
    met = summarise("In one process", [here for here, _ in ratios])
    summarise("Across processes", [there for _, there in ratios])
    print(*notes)
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
