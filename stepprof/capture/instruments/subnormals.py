"""Looks for subnormal numbers among an optimizer's CPU tensors. Only their share is recorded."""

from time import perf_counter
from typing import Any, ClassVar

import torch

from stepprof.capture.core.instrument import Core, Instrument
from stepprof.capture.patching.torch_internals import plain_tolist
from stepprof.capture.pytorch.tensors import is_readable, unseen

MAX_TENSORS, MAX_VALUES = 32, 64
_SMALLEST_NORMAL = {kind: torch.finfo(kind).tiny for kind in (torch.float32, torch.float64)}


class Subnormals(Instrument):
    tables: ClassVar = {"subnormals": "time:d subnormal_share:f:level"}

    def __init__(self, core: Core) -> None:
        self._journal = core.journal
        core.events.updated.append(self._probe)

    def _probe(self, optimizer: Any) -> None:
        if (share := subnormal_share(optimizer)) is not None:
            self._journal.row("subnormals", perf_counter(), share)


def subnormal_share(optimizer: Any) -> float | None:
    """Of the values in the largest of an optimizer's parameters and state."""
    with unseen() as is_unseen:
        tensors = [each for group in optimizer.param_groups for each in group["params"]]
        if not is_unseen or not tensors or not is_readable(tensors[0]):
            return None
        tensors += [each for state in optimizer.state.values() for each in state.values()]
        tensors = [each for each in tensors if is_readable(each) and each.is_contiguous()]
        tensors = [each for each in tensors if each.dtype in _SMALLEST_NORMAL and each.numel()]
        tensors = sorted(tensors, key=lambda each: -each.numel())[:MAX_TENSORS]
        subnormal = sum(each.numel() * _subnormal_share(each) for each in tensors)
        return float(subnormal / sum(each.numel() for each in tensors)) if tensors else None
    return None


def _subnormal_share(tensor: Any) -> float:
    gap = (tensor.numel() // MAX_VALUES) | 1  # An odd gap visits different columns.
    # Unlike a slice, this checks the bounds, and a sharded parameter may have lost its memory.
    values = plain_tolist(tensor.detach().as_strided((tensor.numel() // gap,), (gap,)))
    smallest = _SMALLEST_NORMAL[tensor.dtype]
    return sum(0 < abs(each) < smallest for each in values) / len(values)


INSTRUMENT = Subnormals
