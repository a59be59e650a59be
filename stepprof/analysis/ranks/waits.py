"""Splits each rank's steps into its own time and its waiting for later ranks.

Collectives make every rank's step equally long, so only the time without waits shows who is late.
The part of a wait that all ranks share is the collective's own cost, and stays.
"""

import re
from functools import cache, cached_property

import numpy as np

from stepprof.analysis.ranks.exchanges import shared_seconds, without_transfers
from stepprof.analysis.ranks.lineup import (
    Lineup,
    Matrix,
    above_level,
    ahead,
    levels,
    most_of_others,
)
from stepprof.analysis.run.queueing import waited_in_calls
from stepprof.recording.frames import Stack
from stepprof.recording.model import Bools, Floats, Timeline

MAX_RUN_AHEAD = 64  # steps between a device's wait and the sync at which its host notices
# Matched against "file:function" of the library frames that the user's innermost line called.
_WAITS = re.compile(
    r"torch/distributed/(distributed_c10d|_functional_collectives|collective_utils)\.py"
    r"|torch/distributed/elastic/utils/store\.py|oneflow/comm/|horovod/torch/mpi_ops\.py"
    r"|multiprocessing/synchronize\.py:wait$"
)


class Waits:
    def __init__(self, lineup: Lineup, ranks_are_missing: bool) -> None:
        self.lineup = lineup
        self.duration = np.maximum(
            lineup.matrix(lambda t: t.duration_s) - lineup.counter("own_s"), 0
        )
        is_on_device = all("device_collective_s" in each.counters for each in lineup.timelines)
        measured = np.maximum(lineup.counter("collective_s"), lineup.matrix(_sampled_waits))
        measured = lineup.matrix(device_waits) if is_on_device else measured
        # If all recorded ranks waited longer than usual, a missing rank was late.
        shared = np.fmin.reduce(without_transfers(lineup, measured, is_on_device), axis=0)
        shared = np.fmin(shared, lineup.surveyed("least_wait_s", np.nan))
        self._exchange = np.fmin(shared, shared_seconds(lineup, is_on_device)).astype(np.float32)
        self.for_missing: Floats = np.maximum(shared - np.median(shared), 0).astype(float)
        self.for_missing *= ranks_are_missing | np.isnan(measured).any(axis=0)
        self.on_device: Matrix | None = None
        if all("device_span_s" in each.counters for each in lineup.timelines):
            self.on_host, self.on_device, self.span = self._on_device(measured, is_on_device)
        else:
            self.on_host, self.span = self._on_host(measured), self.duration
        for waited in (self.on_host, self.on_device):
            if waited is not None:
                waited += self.for_missing
        self.on_host = np.minimum(self.on_host, self.duration)

    @cached_property
    def own(self) -> Matrix:
        """Each rank's step without its waits, on the clock that decides how long the job takes."""
        waited = self.on_host if self.on_device is None else self.on_device
        return np.asarray(np.maximum(self.span - waited, 0))

    @cached_property
    def own_levels(self) -> Floats:
        return levels(self.own)

    @cached_property
    def excess(self) -> Matrix:
        """How far each rank's own time exceeds its usual time, on the host or the device."""
        excess = above_level(self.own)
        if self.on_device is not None:
            excess = np.maximum(excess, above_level(self.duration - self.on_host))
        return np.nan_to_num(excess)

    def _on_host(self, measured: Matrix) -> Matrix:
        lineup = self.lineup
        outside, backward = lineup.phase("data") + lineup.phase("other"), lineup.phase("backward")
        outside -= lineup.counter("own_s")
        forward = self.duration - outside - backward
        if all(np.any(each.counters.get("collective_s", 0)) for each in lineup.timelines):
            return self._infer([outside + forward, backward], measured)
        synced = np.minimum(lineup.matrix(waited_in_calls), np.maximum(outside, 0))
        return self._infer([outside - synced, forward, backward + synced], measured)

    def _on_device(self, measured: Matrix, is_timed: bool) -> tuple[Matrix, Matrix, Matrix]:
        """A waiting device looks busy, since a collective is a kernel. The late one idles."""
        lineup = self.lineup
        span, busy = lineup.counter("device_span_s"), lineup.counter("device_s")
        span = np.where(span > 0, span, self.duration)
        forward = lineup.counter("device_forward_s") + lineup.counter("device_optimizer_s")
        backward = lineup.counter("device_backward_s")
        on_device = self._infer(
            [span - busy, busy - forward - backward, forward, backward], measured
        )
        if is_timed:
            # The usual waits were measured, so only a step that grew can hide another.
            timed = np.maximum(measured - self._exchange, 0)
            on_device = np.minimum(on_device, timed + above_level(span))

        # The host meets that wait in a later sync, or in any op once the launch queue is full.
        outside = lineup.phase("data") + lineup.phase("other")
        blocked = np.minimum(
            self.duration - outside + lineup.matrix(waited_in_calls), self.duration
        )
        unpaid = np.maximum(above_level(blocked) - above_level(span - on_device), 0)
        recent = np.nancumsum(on_device, axis=1, dtype=np.float32)
        recent[:, MAX_RUN_AHEAD:] -= recent[:, :-MAX_RUN_AHEAD].copy()
        on_host = np.minimum(unpaid, recent)
        if any(each.file for each in lineup.timelines):  # A trace's collectives are kernels.
            on_host = np.maximum(on_host, ahead(lineup.counter("collective_s")))
        return on_host, on_device, span

    def _infer(self, tiers: list[Matrix], measured: Matrix) -> Matrix:
        """`tiers` are parts of the step, from the one least likely to hide a wait to the most.

        Extra time in one is a wait as far as another rank has extra time in an earlier one: in
        that step, or in the step before, after its last collective.
        """
        waited = np.maximum(measured - self._exchange, 0)
        collected = ahead(self.lineup.counter("gc_s"))  # a rank's own, whatever it interrupted
        left, extras = waited, []
        for tier in reversed(tiers[1:]):
            extra = ahead(tier)
            extras.append(np.maximum(extra - left - collected, 0))
            left = np.maximum(left - extra, 0)
        late = np.maximum(ahead(tiers[0] - left), collected)
        for extra in reversed(extras):
            unmet = most_of_others(late) - waited
            unmet[:, 1:] = np.fmax(unmet[:, 1:], unmet[:, :-1] - waited[:, 1:])
            inferred = np.clip(unmet, 0, extra)
            waited, late = waited + inferred, late + extra - inferred
        return np.asarray(waited)


def waiting_stacks(stacks: list[Stack]) -> Bools:
    return np.array([is_waiting(stack) for stack in stacks], bool)


def is_waiting(stack: Stack) -> bool:
    for frame in reversed(stack):
        if frame.user:
            break
        if _names_a_wait(frame.file, frame.function):
            return True
    return False


@cache
def _names_a_wait(file: str, function: str) -> bool:
    return _WAITS.search(f"{file}:{function}".replace("\\", "/")) is not None


def device_waits(timeline: Timeline) -> Floats:
    """A step with many collectives is timed only now and then, and the others count as usual."""
    column = timeline.counters["device_collective_s"]
    known = column[np.isfinite(column)]
    return np.where(np.isfinite(column), column, np.median(known) if len(known) else 0)


def _sampled_waits(timeline: Timeline) -> Floats | None:
    """For the waits that nothing times. A sample is coarse, so only a step's extra time counts."""
    samples = timeline.samples
    waiting = waiting_stacks(timeline.stacks)[samples["stack"]]
    samples = samples[waiting & (samples["thread"] == 0)]
    if not len(samples):
        return None
    seconds = timeline.sum_by_row(samples["row"], samples["seconds"])
    extra = timeline.duration_s - np.median(timeline.duration_s)
    return np.asarray(np.clip(extra, 0, seconds))
