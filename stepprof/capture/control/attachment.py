"""Which steps `stepprof attach` records in a job, for as long as the attacher stays connected."""

import sys
import time
from bisect import bisect_right
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from stepprof.capture import launch
from stepprof.capture.control.link import Link
from stepprof.capture.control.step_limit import has_real_steps
from stepprof.capture.core.instrument import Core
from stepprof.capture.core.threads import collector_pause
from stepprof.capture.patching.ownership import ignoring

POLL_S = 0.1
STEP_END_WAIT_S = 2.0
MAX_POSITIONS = 1 << 16


class Position(NamedTuple):
    """Where a step starts, in two measures that the ranks of one machine share."""

    clock: float
    collectives: int


class Attachment:
    """Make it before the recording starts. `end_steps` is called on the training thread."""

    def __init__(
        self, core: Core, link: Link, count: int | None, end_steps: Callable[[float], None]
    ) -> None:
        self._core, self._recorder = core, core.recorder
        self._link, self._count, self._end_steps = link, count, end_steps
        # For each whole step until the first is chosen, also the start of the step before it.
        self._positions: deque[tuple[Position, float]] = deque(maxlen=MAX_POSITIONS)
        self._anchor: tuple[str, float] | None = None
        self._after: float | None = None  # The steps that count start after this time.
        self._first = 0  # The live index of the first of those.
        self._is_leaving = self._has_reported = False
        self._world_size = 1
        core.events.after_step_start.append(self._at_step_start)

    def run(self, stopping: AbstractContextManager[Any]) -> None:
        """`stopping` is the lock that `end_steps` holds."""
        recorder = self._recorder
        adapters = list(recorder.adapters.values())
        ranks = next(filter(None, (each.ranks() for each in adapters)), None)
        rank, self._world_size = ranks or launch.ranks_from_environment()
        has_optimizer = any(each.has_optimizer() for each in adapters)
        try:
            self._link.send("recording", rank, self._world_size, has_optimizer)
            while not recorder.is_off:
                self._exchange()
        except (OSError, EOFError):
            pass
        self._is_leaving = True
        deadline = time.monotonic() + STEP_END_WAIT_S
        while not recorder.is_off and time.monotonic() < deadline:
            collector_pause.rest(time.sleep, POLL_S / 10)
        with stopping:  # The training thread may still be ending the last step.
            if self._after is None and self._positions:
                self._begin_after(self._positions[0][1])

    def _exchange(self) -> None:
        for _, measure, value in self._link.receive(POLL_S):
            self._anchor = measure, value
        if not self._has_reported and len(self._positions) >= min(self._world_size, 2):
            self._has_reported = True
            first_two = [self._positions[at][0] for at in (0, min(self._world_size, 2) - 1)]
            self._link.send("steps", *first_two)
            if self._world_size == 1:
                self._anchor = "clock", first_two[0].clock
        if self._anchor is not None and self._after is None:
            measure, value = self._anchor
            for position, previous_start in self._positions.copy():
                if getattr(position, measure) >= value:
                    self._begin_after(previous_start)
                    break

    def _begin_after(self, previous_start: float) -> None:
        self._core.journal.note("after", previous_start)
        self._after = previous_start

    def _at_step_start(self, at: float) -> None:
        """The step that was running when we came is only partly seen, and never counts."""
        recorder, starts = self._recorder, self._core.steps.finder.starts
        until = at if self._is_leaving or recorder.is_off else None
        if len(starts.times) > 1 and has_real_steps(self._core):
            if self._after is None:
                self._positions.append((Position(at, _count_collectives()), starts.times[-2]))
            elif self._count is not None:
                if not starts.forgotten or starts.times[0] <= self._after:
                    self._first = starts.forgotten + bisect_right(starts.times, self._after)
                if self._first + self._count <= self._core.steps.index:
                    until = starts.times[max(self._first + self._count - starts.forgotten, 0)]
        if until is not None:
            self._end_steps(until)


def _count_collectives() -> int:
    """Every rank has made the same number of them at the same point of its program."""
    distributed = sys.modules.get("torch.distributed")
    with ignoring(Exception):
        if distributed is not None and distributed.is_initialized():
            return int(distributed.group.WORLD._get_sequence_number_for_group())
    return 0
