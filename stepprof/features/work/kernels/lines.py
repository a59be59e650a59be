"""Gives a live run's kernels their lines, from the step whose ops stepprof traced itself.

The profiler would give only each function's first line, and would slow every Python call for it.
"""

import re
from collections import defaultdict

from stepprof.recording.frames import Stack, user_frame
from stepprof.recording.kernels import KernelCalls, Kernels
from stepprof.recording.model import OpTrace, TracedOp

# The profiler names the op that was called, and a traced step the one that did the work.
_FAMILIES = {
    "product": re.compile(r"linear|matmul|addmm|b?mm|mv|dot"),
    "convolution": re.compile(r"conv(olution|(_transpose)?\dd)"),
    "to": re.compile(r"to|to_copy|type_as"),
    "cat": re.compile(r"cat|concat(enate)?"),
    "pow": re.compile(r"pow|square"),
    "item": re.compile(r"item|local_scalar_dense"),
}

Key = tuple[str, str]  # A module, and a family of ops.


def with_exact_lines(kernels: Kernels, trace: OpTrace | None) -> Kernels:
    """A kernel whose op could be on several lines gets none."""
    if trace is None:
        return kernels
    traced: dict[Key, list[TracedOp]] = defaultdict(list)
    in_module: dict[str, list[TracedOp]] = defaultdict(list)
    for op in (part for each in trace.ops for part in each.parts or (each,)):
        traced[op.site.module, _family(op.site.op)].append(op)
        in_module[op.site.module].append(op)
    seen: dict[Key, set[tuple[str, int]]] = defaultdict(set)
    for each in kernels.calls:
        seen[each.module, _family(each.forward_op)].add((each.forward_op, each.occurrence))

    def stack_of(kernel: KernelCalls) -> Stack:
        key = kernel.module, _family(kernel.forward_op)
        ops = traced.get(key) or (in_module.get(kernel.module, []) if kernel.module else [])
        if len({user_frame(each.site.stack) for each in ops}) == 1:
            return ops[0].site.stack
        in_order = _one_pass(traced.get(key, []))
        # The nth call of an op is on the nth line only if both saw the same calls.
        is_alike = seen[key] == {(kernel.forward_op, n) for n in range(len(in_order))}
        return in_order[kernel.occurrence] if is_alike else ()

    return kernels._replace(calls=[each._replace(stack=stack_of(each)) for each in kernels.calls])


def _one_pass(ops: list[TracedOp]) -> list[Stack]:
    """The stack of each call in one pass through the module, or none if one has several calls."""
    return [each.site.stack for each in ops] if len({each.calls for each in ops}) == 1 else []


def _family(op: str) -> str:
    name = op.removeprefix("aten::").lstrip("_").removeprefix("native_")
    return next((family for family, names in _FAMILIES.items() if names.fullmatch(name)), name)
