"""Notes settings that decide whether a fix is made already, or would raise."""

import gc
import os
from typing import Any

from stepprof.capture.core.instrument import Core, Instrument

MIN_FROZEN_OBJECTS = 10_000  # Python 3.12 starts with a few hundred.
ALLOCATOR_VARIABLES = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF")


class Settings(Instrument):
    def __init__(self, core: Core) -> None:
        self._facts = core.journal.facts
        self._is_frozen = self._can_fuse = self._can_foreach = False
        core.events.start.append(self._note_allocator)
        core.events.review.append(self._note_collector)
        core.events.updated.append(self._note_optimizer)

    def _note_allocator(self) -> None:
        chosen = "".join(os.environ.get(name, "") for name in ALLOCATOR_VARIABLES)
        self._facts(expandable_segments="expandable_segments:True" in chosen)

    def _note_collector(self, _: float) -> None:
        # Counting walks through all the frozen objects, so it ends once there are some.
        self._is_frozen = self._is_frozen or gc.get_freeze_count() > MIN_FROZEN_OBJECTS
        self._facts(gc_frozen=self._is_frozen, gc_threshold=gc.get_threshold()[0])

    def _note_optimizer(self, optimizer: Any) -> None:
        """With several optimizers, a change is possible if it is for any of them."""
        groups = getattr(optimizer, "param_groups", ())
        unfused = [each for each in groups if not (each.get("fused") or each.get("differentiable"))]
        self._can_fuse |= any("fused" in each and _is_dense_and_real(each) for each in unfused)
        self._can_foreach |= any("foreach" in each for each in unfused)
        self._facts(optimizer_can_fuse=self._can_fuse, optimizer_can_foreach=self._can_foreach)
        if any(each.get("foreach") for each in groups):
            self._facts(optimizer_foreach=True)


def _is_dense_and_real(group: dict[str, Any]) -> bool:
    return all(
        each.dtype.is_floating_point and not (each.grad is not None and each.grad.is_sparse)
        for each in group["params"]
    )


INSTRUMENT = Settings
