"""Which CPU ops of a device run are out of place, and where their tensors began."""

from typing import Any

from stepprof.capture.core.stacks.sites import Site
from stepprof.capture.instruments.ops.op_names import makes_view
from stepprof.capture.patching import torch_internals as internals

_NO_WORK = ("aten::pin_memory", "aten::set_", "aten::empty", "aten::empty_like", "aten::new_empty")


class Placement:
    def __init__(self) -> None:
        # A reference would keep a tensor alive, and a weak one makes `swap_tensors` fail.
        self._origins: dict[tuple[int, int], Site] = {}

    def origin_of(self, tensor: Any) -> Site | None:
        return self._origins.get(_identity(tensor)) if self._origins and tensor.is_cpu else None

    def first_origin(self, tensors: list[Any]) -> Site | None:
        return next(filter(None, map(self.origin_of, tensors)), None)

    def is_misplaced(self, op: str, site: Site, inputs: list[Any], outputs: list[Any]) -> bool:
        """Scalars belong on the CPU, and a view does no work there."""
        is_in_place = op.endswith("_")
        returns_input = not is_in_place and bool(outputs and inputs) and outputs[0] is inputs[0]
        no_work = returns_input or op in _NO_WORK or makes_view(op)
        misplaced = not no_work and any(tensor.numel() > 1 for tensor in inputs + outputs)
        self.note_outputs(outputs, self.first_origin(inputs) or (site if misplaced else None))
        return misplaced

    def note_outputs(self, outputs: list[Any], origin: Site | None) -> None:
        """A new tensor may have the address of one that is gone, and must not get its origin."""
        for tensor in outputs:
            if origin is not None:
                self._origins[_identity(tensor)] = origin
            else:
                self._origins.pop(_identity(tensor), None)


def _identity(tensor: Any) -> tuple[int, int]:
    return id(tensor), internals.address_of_tensor(tensor)
