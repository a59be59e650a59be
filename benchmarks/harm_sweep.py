"""Runs PyTorch's own op and module samples plain, traced and timed, and compares every bit.

python benchmarks/harm_sweep.py                    # everything, on the CPU
python benchmarks/harm_sweep.py --device cuda --part 3/16
python benchmarks/harm_sweep.py --pick 20 --seed 1 --samples 3    # a slice, as the tests run it
"""

import argparse
import contextlib
import functools
import hashlib
import itertools
import random
import re
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

import stepprof
from stepprof.api.sources import load
from stepprof.capture.instruments.module_times.timed_steps import TimedSteps

SETTINGS = ("plain", "autocast", "inference", "inference and autocast", "checkpoint")
UNINITIALISED = re.compile(r"empty|resize")  # Their values are whatever the memory held.
ADDRESS = re.compile(r"0x[0-9a-f]+")

Call = tuple[Callable[[], Any], list[Any]]  # A sample's call, and the tensors that it may change.


class Case(NamedTuple):
    name: str
    calls: Callable[[bool], Iterator[Call]]  # It is told whether inputs should need gradients.


class AsModule(torch.nn.Module):
    """Only what runs in a module is timed."""

    def forward(self, run: Callable[[], Any]) -> Any:
        return run()


def op_cases(device: str) -> Iterator[Case]:
    from torch.testing._internal import common_methods_invocations as samples

    foreach = [
        op
        for name in dir(samples)
        if re.match("foreach_.*_db", name)
        for op in getattr(samples, name)
    ]
    for op in [*samples.op_db, *foreach]:
        supported = op.supported_dtypes(device)
        dtypes = [each for each in (torch.float32, torch.complex64) if each in supported]
        for dtype in (
            dtypes or [each for each in (torch.int64, torch.bool) if each in supported][:1]
        ):
            for variant in filter(None, (op.op, op.inplace_variant)):

                def calls(
                    learns: bool, op: Any = op, dtype: Any = dtype, run: Any = variant
                ) -> Any:
                    learns &= op.supports_autograd and dtype in op.supported_backward_dtypes(device)
                    for sample in op.sample_inputs_func(op, device, dtype, requires_grad=learns):
                        yield op_call(run, sample, in_place=run is not op.op)

                suffix = "" if variant is op.op else "_"
                yield Case(f"{op.name}{suffix} {op.variant_test_name} {dtype}", calls)


def op_call(run: Any, sample: Any, in_place: bool) -> Call:
    def call() -> Any:
        first = sample.input
        if in_place:  # A leaf that needs gradients may not be changed in place.
            first = first.clone() if torch.is_tensor(first) else [each.clone() for each in first]
        return run(first, *sample.args, **sample.kwargs), first

    return call, tree_leaves((sample.input, sample.args, sample.kwargs))


def module_cases(device: str) -> Iterator[Case]:
    from torch.testing._internal.common_modules import module_db

    for info, training in itertools.product(module_db, (True, False)):

        def calls(learns: bool, info: Any = info, training: bool = training) -> Any:
            options = {"dtype": torch.float32, "requires_grad": learns, "training": training}
            for sample in info.module_inputs_func(info, device=device, **options):
                made, given = sample.constructor_input, sample.forward_input
                if given is not None:
                    module = info.module_cls(*made.args, **made.kwargs).to(device).train(training)
                    state = [*module.parameters(), *module.buffers()]
                    tensors = [*tree_leaves((given.args, given.kwargs)), *state]
                    yield (lambda m=module, g=given: m(*g.args, **g.kwargs)), tensors

        yield Case(f"{info.name} {'train' if training else 'eval'}", calls)


def describe(value: Any, with_values: bool) -> Any:
    if not torch.is_tensor(value):
        return ADDRESS.sub("", repr(value))
    if torch.nn.parameter.is_lazy(value):
        return "lazy"
    version = None if value.is_inference() else value._version
    facts = type(value), value.dtype, value.device, value.layout, version, value.requires_grad
    data = value.detach()
    data = data.to_padded_tensor(0) if data.is_nested else data.to_dense()
    strides = data.stride()
    data = (
        data.resolve_conj()
        .resolve_neg()
        .cpu()
        .flatten()
        .clone(memory_format=torch.contiguous_format)
    )
    bits = data.view(torch.uint8).numpy().tobytes() if with_values and data.numel() else b""
    return *facts, type(value.grad_fn), strides, hashlib.md5(bits).hexdigest()


def outcome(call: Call, setting: str, device: str) -> Any:
    run, given = functools.partial(AsModule(), call[0]), call[1]
    with warnings.catch_warnings(record=True) as caught, contextlib.ExitStack() as settings:
        warnings.simplefilter("always")
        if "inference" in setting:
            settings.enter_context(torch.inference_mode())
        if "autocast" in setting:
            settings.enter_context(torch.autocast(device, torch.bfloat16))
        try:
            results = tree_leaves(
                checkpoint(run, use_reentrant=False) if setting == "checkpoint" else run()
            )
            learned = [each for each in results if torch.is_tensor(each) and each.requires_grad]
            leaves = [each for each in given if torch.is_tensor(each) and each.requires_grad]
            if learned and leaves and "inference" not in setting:
                total = sum(each.to_dense().abs().sum() for each in learned)
                results += torch.autograd.grad(total, leaves, allow_unused=True)
            values = results + given
        except Exception as error:
            # On PyTorch 2.4 the traceback would keep a failed checkpoint's hooks in force, and
            # every later sample would raise the same error.
            values = error.with_traceback(None)
    return values, [(each.category, each.filename, each.lineno) for each in caught]


def facts_of(values: Any, with_values: bool) -> list[Any]:
    if not isinstance(values, Exception):
        try:
            return [describe(each, with_values) for each in values]
        except Exception as error:
            values = error
    return ["raised", type(values), ADDRESS.sub("", str(values))]


def make_samples(case: Case, setting: str, limit: int | None) -> list[Call]:
    torch.manual_seed(0)
    random.seed(0)
    return list(itertools.islice(case.calls("inference" not in setting), limit))


@contextlib.contextmanager
def timing_every_step() -> Iterator[None]:
    """No option asks for this, as it would cost a run too much."""
    with mock.patch.object(TimedSteps, "_is_due", return_value=True):
        yield


def compare(case: Case, device: str, limit: int | None) -> dict[str, int]:
    """Counts of samples, by what became of them."""

    def run(folder: str | None = None, trace_steps: Any = None) -> list[Any]:
        """Only the samples' own calls are recorded. Tracing ours would take most of the time."""
        samples, outcomes = {each: make_samples(case, each, limit) for each in SETTINGS}, []
        with contextlib.ExitStack() as recording:
            settings: Any = SETTINGS
            if folder is not None:
                profile = stepprof.profile(folder, quiet=True, trace_steps=trace_steps)
                settings = recording.enter_context(profile).steps(SETTINGS)
            for each in settings:
                outcomes += [(each, *outcome(call, each, device)) for call in samples[each]]
        with_values = not UNINITIALISED.search(case.name)
        return [(s, (facts_of(values, with_values), warned)) for s, values, warned in outcomes]

    run()  # Some warnings are given only once.
    plain = run()
    with tempfile.TemporaryDirectory() as folder:
        traced = run(folder, range(len(SETTINGS)))
        traces = load(folder).timelines[0].traces
    with tempfile.TemporaryDirectory() as folder, timing_every_step():
        timed = run(folder, [len(SETTINGS)])
        timed_steps = load(folder).timelines[0].timed_steps
    counts = dict.fromkeys(("same", "different", "not repeatable"), 0)
    counts["raising"] = sum(facts[:1] == ["raised"] for _, (facts, _) in plain)
    counts["traced ops"] = sum(op.calls for trace in traces for op in trace.ops)
    counts["timed steps"] = len(timed_steps)
    counts["incomplete traces"] = len(SETTINGS) - sum(not trace.truncated for trace in traces)
    # Atomic additions and the like differ between two plain runs too.
    repeats = [run() for _ in range(4)] if not plain == traced == timed else []
    unrepeatable = any(each != plain for each in repeats)
    for before, *watched in zip(plain, traced, timed, strict=True):
        after = next((each for each in watched if each != before), before)
        verdict = "same" if before == after else "not repeatable" if unrepeatable else "different"
        counts[verdict] += 1
        if verdict != "same" and counts[verdict] == 1:
            print(f"{verdict}: {case.name}, {before[0]}")
            if verdict == "different":
                print(f"  plain:  {before[1]}\n  after:  {after[1]}")
    return counts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--part", default="1/1", help="run one of so many equal parts")
    parser.add_argument("--pick", type=int, help="run so many cases, chosen at random")
    parser.add_argument("--also", default="$^", help="and those whose names match this pattern")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--samples", type=int, help="at most so many of each case")
    args = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    cases = [*op_cases(args.device), *module_cases(args.device)]
    if args.pick is not None:
        picked = random.Random(args.seed).sample(cases, args.pick)
        cases = [each for each in cases if each in picked or re.search(args.also, each.name)]
    part, parts = map(int, args.part.split("/"))
    totals: dict[str, int] = {"cases": 0, "cases without samples": 0}
    for case in cases[part - 1 :: parts]:
        try:
            make_samples(case, "plain", args.samples)
        except Exception:  # Making its samples needs something that this build lacks.
            totals["cases without samples"] += 1
            continue
        totals["cases"] += 1
        for name, count in compare(case, args.device, args.samples).items():
            totals[name] = totals.get(name, 0) + count
    print(", ".join(f"{name}: {count}" for name, count in totals.items()))
    return int(totals["different"] > 0 or not (totals["traced ops"] and totals["timed steps"]))


if __name__ == "__main__":
    sys.exit(main())
