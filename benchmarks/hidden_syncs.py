"""Checks the rules for hidden syncs against CUDA's sync debug mode, on PyTorch's own op samples.

python benchmarks/hidden_syncs.py [--samples 8] [--part 3/16]

Each sample runs once under sync debug mode, which gives the true count, and once in a traced step.
"""

import argparse
import itertools
import re
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from harm_sweep import Case, module_cases, op_cases
from torch.utils._pytree import tree_leaves

import stepprof
from stepprof.api.sources import load

PASSES = ("forward", "backward")
# The simulator hangs in `solve_triangular`, and `__getitem__` is called past the operator.
LEFT_OUT = "complex|jiterator|sparse|solve_triangular|__getitem__"


def true_syncs(run: Callable[[], Any]) -> tuple[int, Any]:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            result = run()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    return sum("called a synchronizing" in str(each.message) for each in caught), result


def backward(result: Any, given: list[Any]) -> None:
    learned = [each for each in tree_leaves(result) if torch.is_tensor(each) and each.requires_grad]
    leaves = [each for each in given if torch.is_tensor(each) and each.requires_grad]
    if learned and leaves:
        torch.autograd.grad(learned[0], leaves, torch.ones_like(learned[0]), allow_unused=True)


def counts_of(case: Case, limit: int) -> list[tuple[tuple[int, int], tuple[int, int], str]]:
    """For each sample: its true syncs in each pass, those that stepprof tells, and its ops."""
    calls, truths = [], []
    for run, given in itertools.islice(case.calls(True), limit):
        try:
            backward(run(), given)  # A first call may set a library up.
            forward_syncs, result = true_syncs(run)
            truths.append((forward_syncs, true_syncs(lambda r=result, g=given: backward(r, g))[0]))
            calls.append((run, given))
        except Exception:  # The sample is meant to fail, or needs something that this build lacks.
            continue
    if not calls:
        return []
    with tempfile.TemporaryDirectory() as folder:
        with stepprof.profile(folder, quiet=True, trace_steps=range(len(calls))) as prof:
            for run, given in prof.steps(calls):
                backward(run(), given)
        traces = load(folder).timelines[0].traces
    found = []
    for truth, trace in zip(truths, traces, strict=True):
        in_backward = sum(op.syncs for op in trace.ops if op.site.op == "backward")
        told = sum(op.syncs for op in trace.ops) - in_backward, in_backward
        names = {op.site.op.removeprefix("aten::") for op in trace.ops} - {"backward", "ones_like"}
        found.append((truth, told, " ".join(sorted(names))))
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=8)
    parser.add_argument("--part", default="1/1", help="run one of so many equal parts")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    part, parts = map(int, args.part.split("/"))
    cases = [*op_cases("cuda"), *module_cases("cuda")]
    cases = [each for each in cases if not re.search(LEFT_OUT, each.name)]
    totals: Counter[str] = Counter()
    for case in cases[part - 1 :: parts]:
        try:
            found = counts_of(case, args.samples)
        except Exception:  # Making its samples needs something that this build lacks.
            continue
        for truth, told, _ in found:
            for name, true, said in zip(PASSES, truth, told, strict=True):
                if true or said:
                    verdict = "found" if true and said else "missed" if true else "invented"
                    totals[f"{name} {verdict}"] += 1
                    totals[f"{name} counted exactly"] += true == said
        totals["samples"] += len(found)
        if any(truth != told for truth, told, _ in found):
            pairs = Counter(f"{truth}->{told}".replace(" ", "") for truth, told, _ in found)
            counts = (f"{n}x{pair}" for pair, n in pairs.items())
            print(f"{case.name} [{found[-1][2]}]", *counts, flush=True)
    print(", ".join(f"{name}: {count}" for name, count in sorted(totals.items())))
    return int(totals["forward invented"] + totals["backward invented"] > 0)


if __name__ == "__main__":
    sys.exit(main())
