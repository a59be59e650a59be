"""Looks at a few values of CPU tensors in a timed step. Only a share is ever recorded."""

import contextlib
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import groupby, islice
from typing import Any

import torch

from stepprof.capture.ownership import ignoring

MAX_ROWS, MIN_LENGTH, MAX_LENGTH = 8, 16, 1 << 15
MAX_TENSORS, MAX_VALUES = 32, 64
MAX_INPUTS = 32
_TOKEN_TYPES = (torch.int64, torch.int32, torch.bool, torch.uint8)
_SMALLEST_NORMAL = {kind: torch.finfo(kind).tiny for kind in (torch.float32, torch.float64)}
_to_list = torch._C.TensorBase.tolist  # On a device run, the tensor's own method is timed.


def filled_share(batch: Any) -> float | None:
    """The share of a batch's tokens that are not padding, by its mask or else by its token ids."""
    with _unseen() as is_unseen:
        found = [
            (name, each)
            for name, each in _named_values(batch, "", depth=3)
            if is_unseen and _is_readable(each) and each.dtype in _TOKEN_TYPES and each.dim() == 2
            if len(each) and MIN_LENGTH <= each.shape[1] <= MAX_LENGTH
        ]
        masks = [each for name, each in found if name.endswith(("attention_mask", "padding_mask"))]
        ids = [each for _, each in found if each.dtype in _TOKEN_TYPES[:2]]
        if masks or ids:
            tokens = (masks or ids)[0]
            rows = _to_list(tokens[:: -(-len(tokens) // MAX_ROWS)])
            return 1 - _padded_share(rows)
    return None


def subnormal_share(optimizer: Any) -> float | None:
    """Of the values in the largest of an optimizer's parameters and state."""
    with _unseen() as is_unseen:
        tensors = [each for group in optimizer.param_groups for each in group["params"]]
        if not is_unseen or not tensors or not _is_readable(tensors[0]):
            return None
        tensors += [each for state in optimizer.state.values() for each in state.values()]
        tensors = [each for each in tensors if _is_readable(each) and each.is_contiguous()]
        tensors = [each for each in tensors if each.dtype in _SMALLEST_NORMAL and each.numel()]
        tensors = sorted(tensors, key=lambda each: -each.numel())[:MAX_TENSORS]
        subnormal = sum(each.numel() * _subnormal_share(each) for each in tensors)
        return float(subnormal / sum(each.numel() for each in tensors)) if tensors else None
    return None


def _subnormal_share(tensor: Any) -> float:
    gap = (tensor.numel() // MAX_VALUES) | 1  # An odd gap visits different columns.
    # Unlike a slice, this checks the bounds, and a sharded parameter may have lost its memory.
    values = _to_list(tensor.detach().as_strided((tensor.numel() // gap,), (gap,)))
    smallest = _SMALLEST_NORMAL[tensor.dtype]
    return sum(0 < abs(each) < smallest for each in values) / len(values)


def _padded_share(rows: list[list[int]]) -> float:
    """Padding is one value that fills the same end of the rows."""
    on_left, on_right = _share_of_first_runs(rows), _share_of_first_runs([r[::-1] for r in rows])
    if any(each not in (0, 1) for each in rows[0]):
        return max(on_left, on_right)
    # A mask has a run at both ends. One of integers marks the text with 1, and one of truth values
    # may mark either, so that is taken to pad on the right.
    return on_left if type(rows[0][0]) is int and all(row[-1] for row in rows) else on_right


def _share_of_first_runs(rows: list[list[int]]) -> float:
    """A row that has only one value is taken to be full."""
    runs: Counter[int] = Counter()
    for row in rows:
        value, run = next(groupby(row))
        length = len(list(run))
        runs[value] += length * (length < len(row))
    return max(runs.values()) / (len(rows) * len(rows[0]))


def _named_values(value: Any, name: str, depth: int) -> Iterator[tuple[str, Any]]:
    if isinstance(value, torch.Tensor):
        yield name, value
    elif depth and isinstance(value, Mapping):
        # A tokenizer's batch keeps its dictionary in `data`. Any other mapping may compute items.
        plain = value if isinstance(value, dict) else vars(value).get("data", {})
        for key, each in islice(dict.items(plain), MAX_INPUTS):
            yield from _named_values(each, str(key), depth - 1)
    elif depth and type(value) in (list, tuple):
        for each in value[:MAX_INPUTS]:
            yield from _named_values(each, name, depth - 1)


def _is_readable(tensor: Any) -> bool:
    """Reading a device's tensor would be a sync."""
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and not tensor.is_nested
    return is_plain and tensor.is_cpu and tensor.layout == torch.strided


@contextlib.contextmanager
def _unseen() -> Iterator[bool]:
    """Yields False if the program is recording ops, and would find ours among them."""
    is_recorded = (
        torch._C._is_tracing()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._autograd._profiler_enabled()
        or torch._C._are_functorch_transforms_active()
    )
    with ignoring(Exception), torch._C.DisableTorchFunction():
        yield not is_recorded
