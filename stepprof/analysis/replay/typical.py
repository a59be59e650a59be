"""A normal step, ready for the replay.

Events show the device's work only while it is behind the host. So the step comes in three
versions: with the least work that the events allow, with the likely work, and with the most.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stepprof.analysis.replay.pieces import Piece, join_sketches
from stepprof.analysis.replay.simulation import QUEUE_DEPTH, SHORTEST_KERNEL_S, Step
from stepprof.recording.frames import Frame
from stepprof.recording.model import PHASES, Bools, CallSite, Floats, Timeline

CAUGHT_UP_S = 50e-6
LAST_KERNELS_SHARE, LAST_KERNELS_S = 0.05, 0.001
FULL_QUEUE_S = 0.002  # A full launch queue holds at least this much work.
MAX_LAUNCH_S = 200e-6  # Code that takes longer for each launch does something else too.
DRAINED_SHARE = 0.9
MAX_MISFIT_RATIO = 1.5
OTHER = PHASES.index("other")


class Versions(NamedTuple):
    least: Step
    likely: Step
    most: Step


@dataclass
class TypicalStep:
    pieces: list[Piece]
    versions: Versions
    scale: float  # It turns the replay's medians into the mean of all normal steps.

    @property
    def calls(self) -> list[CallSite | None]:
        return [each.measured.call for each in self.pieces]

    @property
    def in_model(self) -> Bools:
        return np.array([each.measured.phase != OTHER for each in self.pieces], bool)

    @property
    def in_collectives(self) -> Bools:
        return np.array([each.measured.is_collective for each in self.pieces], bool)

    @property
    def work_s(self) -> list[float]:
        """The device's work in each version of the step."""
        return [float(each.work_s.sum()) * self.scale for each in self.versions]

    def locate(self, line: Frame | None, phase: int) -> Floats:
        """How a line's time is shared between the pieces: as it was sampled, or else evenly."""
        phase = phase or OTHER  # The device's clock does not tell the loader from other code.
        is_in_phase = np.array([each.measured.phase == phase for each in self.pieces])
        shares = is_in_phase * [each.lines.get(line, 0.0) if line else 0.0 for each in self.pieces]
        if not shares.any():
            shares = is_in_phase * self.versions.likely.host_s
        return np.asarray(shares / max(shares.sum(), 1e-30))


def build_typical_step(timeline: Timeline, normal: Bools, step_s: float) -> TypicalStep | None:
    """None unless the sketches are like the normal steps, which take `step_s`."""
    pieces = join_sketches(timeline, normal)
    if not pieces:
        return None

    def column(name: str) -> Floats:
        return np.array([getattr(each.measured, name) for each in pieces], float)

    call_s, lag_s, end_lag_s, launches = map(column, ("call_s", "lag_s", "end_lag_s", "launches"))
    # A call may wait for only an earlier part of the queue, as an event does. That is host time.
    drains = (call_s > 0) & (call_s >= DRAINED_SHARE * lag_s)
    drains |= [each.measured.call is not None and not each.measured.lag_s for each in pieces]
    own_s = call_s - np.minimum(lag_s, call_s) * drains
    span_s = np.maximum(column("span_s") - own_s * drains, 0)
    sure_s = np.minimum(span_s, end_lag_s)
    is_behind = end_lag_s > np.clip(LAST_KERNELS_SHARE * span_s, CAUGHT_UP_S, LAST_KERNELS_S)
    is_full = (launches >= QUEUE_DEPTH) & (end_lag_s > FULL_QUEUE_S)
    is_launching = is_full | (column("phase") != OTHER)
    most_s = np.where(is_launching, span_s, np.minimum(sure_s + launches * MAX_LAUNCH_S, span_s))
    kept_up_s = np.clip(launches * SHORTEST_KERNEL_S, sure_s, span_s)
    works = np.where(is_full, span_s, sure_s), np.where(is_behind, most_s, kept_up_s), most_s
    host_s = np.maximum(column("host_s") - call_s, 0)
    versions = Versions(
        *(Step(drains, own_s, host_s, each, sure_s * (each < span_s), launches) for each in works)
    )
    scale = step_s / max(versions.likely.seconds, 1e-12)
    fits = 1 / MAX_MISFIT_RATIO < scale < MAX_MISFIT_RATIO
    return TypicalStep(pieces, versions, scale) if fits else None
