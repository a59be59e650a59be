"""Tells which of a process's devices do the work, without starting any.

Holding memory is no sign of work: a checkpoint that is loaded without `map_location` leaves
tensors on the first device. Nearly every op allocates its result, so allocations are the sign.
"""

from collections import Counter
from typing import Any

import torch

from stepprof.capture.patching import torch_internals as internals
from stepprof.capture.patching.ownership import ignoring

# Of the busiest device's work. The gap between them keeps a device from coming and going.
JOINING_SHARE, LEAVING_SHARE = 0.05, 0.01


def allocator_statistics(module: Any, index: int) -> dict[str, Any]:
    """Empty unless PyTorch's caching allocator is in use.

    A pluggable allocator raises when it is asked, and cudaMallocAsync leaves the counts at zero.
    """
    if _backend(module) == "native":
        with ignoring(RuntimeError, AttributeError):
            # This is six times cheaper than memory_stats().
            return module.memory_stats_as_nested_dict(index) or {}
    return {}


class DeviceChoice:
    """`module` is `torch.cuda`, or one like it."""

    def __init__(self, module: Any) -> None:
        self._module = module
        self._allocations: dict[int, int] = {}
        self._working: list[int] = []  # As of the last review.
        self._times_busy: Counter[int] = Counter()

    def review(self, followed: list[int]) -> list[int]:
        """The indices of the devices to follow from now on, with the busiest first."""
        indices = range(self._module.device_count())
        if followed and len(indices) == 1:
            return followed
        work = self._new_allocations(indices) or self._busy_reviews(indices)
        current = self._module.current_device()
        order = sorted(work, key=lambda index: (-work[index], index != current))
        most = work[order[0]] if order else 0
        if not most:
            return followed or ([] if self._allocations else order[:1])
        # What a device did while the program set itself up is no sign that it trains.
        before, self._working = self._working, [i for i in order if work[i] > JOINING_SHARE * most]
        staying = [index for index in followed if work.get(index, 0) > LEAVING_SHARE * most]
        joining = [index for index in self._working if index in before]
        return [index for index in order if index in (order[0], *staying, *joining)]

    def _new_allocations(self, indices: range) -> dict[int, int]:
        """For each device, those since the last review. Empty if the allocator counts none."""
        before, self._allocations = self._allocations, {}
        for index in indices:
            stats = allocator_statistics(self._module, index)
            counted = stats.get("allocation") or stats.get("allocated_bytes")
            if counted:
                self._allocations[index] = counted["all"]["allocated"]
        # The program may have reset the totals.
        return {
            index: total - before.get(index, 0) if total >= before.get(index, 0) else total
            for index, total in self._allocations.items()
        }

    def _busy_reviews(self, indices: range) -> dict[int, int]:
        """For each device that the program has started, how often it was found with work queued."""
        started = [index for index in indices if self._is_started(index)]
        streams = [self._module.current_stream(index) for index in started if len(started) > 1]
        # A query would spoil the capture of a graph, which never uses the default stream.
        if all(getattr(stream, "cuda_stream", None) == 0 for stream in streams):
            busy = (i for i, stream in zip(started, streams, strict=False) if not stream.query())
            self._times_busy.update(busy)
        return {index: self._times_busy[index] for index in started}

    def _is_started(self, index: int) -> bool:
        if self._module is torch.cuda:
            return bool(internals.has_cuda_context(index))
        return bool(index == self._module.current_device())


def _backend(module: Any) -> str:
    return module.get_allocator_backend() if hasattr(module, "get_allocator_backend") else "native"
