"""Which CPU ops of a device run are out of place, and where their tensors began."""

from typing import Any

import torch
from torch.utils.weak import WeakTensorKeyDictionary

from stepprof.capture.sites import Site

WRAPS_DATA = "aten::lift_fresh"  # torch.tensor and from_numpy
_NO_WORK = ("aten::detach", "aten::_pin_memory", "aten::is_pinned", "aten::set_", "aten::empty")


class Placement:
    def __init__(self) -> None:
        self._origins = WeakTensorKeyDictionary()

    def origin_of(self, tensor: Any) -> Site | None:
        origin: Site | None = self._origins.get(tensor)  # type: ignore[no-untyped-call]
        return origin

    def first_origin(self, tensors: list[Any]) -> Site | None:
        return next(filter(None, map(self.origin_of, tensors)), None)

    def is_misplaced(self, func: Any, site: Site, inputs: list[Any], outputs: list[Any]) -> bool:
        """Scalars belong on the CPU, and a view does no work there."""
        name = func._schema.name
        inherited = self.first_origin(inputs)
        no_work = (func.is_view and name != WRAPS_DATA) or name in _NO_WORK
        misplaced = not no_work and any(tensor.numel() > 1 for tensor in inputs + outputs)
        origin = inherited or (site if misplaced else None)
        if origin is not None:
            for tensor in outputs:
                self._origins[tensor] = origin
        return misplaced


def tensors_in(values: Any) -> list[Any]:
    found = []
    for value in values:
        if isinstance(value, torch.Tensor):
            found.append(value)
        elif isinstance(value, list | tuple):
            found += [each for each in value if isinstance(each, torch.Tensor)]
    return found
