"""The replay itself. A step is a list of pieces, and each spreads its launches evenly."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from stepprof.recording.model import Bools, Floats

QUEUE_DEPTH = 1024  # The host waits when so many launches are unfinished.
SETTLING_STEPS, MEASURED_STEPS = 2, 4
SHORTEST_KERNEL_S = 3e-6


@dataclass(frozen=True)
class Step:
    drains: Bools  # The piece starts by waiting until the device has finished.
    call_s: Floats  # What that call costs beyond the wait.
    host_s: Floats
    work_s: Floats  # How long the device works on what the piece launches.
    tail_s: Floats  # The part of that which is launched only as the piece ends.
    launches: Floats

    @cached_property
    def seconds(self) -> float:
        host = device = settled = launched = 0.0
        counts, times, oldest = [0.0], [0.0], 0  # When the device has finished so many launches.
        pieces = np.column_stack(
            [self.drains, self.call_s, self.host_s, self.work_s, self.tail_s, self.launches]
        ).tolist()
        for step in range(SETTLING_STEPS + MEASURED_STEPS):
            if step == SETTLING_STEPS:
                settled = device
            for drains, call_s, host_s, work_s, tail_s, launches in pieces:
                host = (max(host, device) if drains else host) + call_s
                began = max(host, device)
                host += host_s
                device = max(began + work_s, host + tail_s)
                counts += launched, launched + launches
                times += began, device
                launched += launches
                if (needed := launched - QUEUE_DEPTH) > 0:
                    while counts[oldest + 1] < needed:
                        oldest += 1
                    part = (needed - counts[oldest]) / (counts[oldest + 1] - counts[oldest])
                    host = max(host, times[oldest] + part * (times[oldest + 1] - times[oldest]))
        return (device - settled) / MEASURED_STEPS

    def without_calls(self, which: Bools) -> "Step":
        return replace(self, drains=self.drains & ~which, call_s=self.call_s * ~which)

    def with_less_host_time(self, seconds: Floats, in_small_ops: bool = False) -> "Step":
        """Where the time was spent launching small ops, their kernels go too."""
        gone = np.minimum(seconds / np.maximum(self.host_s, 1e-12), 1)
        launches = self.launches * gone * in_small_ops
        work_s = np.maximum(self.work_s - launches * SHORTEST_KERNEL_S, 0)
        return replace(
            self,
            host_s=self.host_s * (1 - gone),
            launches=self.launches - launches,
            work_s=work_s,
            tail_s=np.minimum(self.tail_s, work_s),
        )

    def with_less_work(self, shares: Floats) -> "Step":
        return replace(self, work_s=self.work_s * (1 - shares), tail_s=self.tail_s * (1 - shares))
