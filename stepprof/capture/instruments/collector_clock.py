"""Times Python's garbage collector without running Python code in its callbacks.

Python drops any exception that a collector's callback raises. A signal that arrives during a long
collection has its handler run in the first Python code after it, so a callback written in Python
would swallow a preemption or a Ctrl-C. These callbacks are chains of built-in functions instead.
"""

import gc
from _thread import get_ident
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from itertools import repeat
from time import perf_counter
from typing import Any, ClassVar, NamedTuple

from stepprof.capture.core.instrument import Core, Instrument
from stepprof.capture.core.stacks.sites import Site
from stepprof.capture.core.threads.collector_pause import program_thresholds

EVENT_S = 0.001  # A longer collection is written with its stack.
MERGED_WITHIN_S = 0.002  # Shorter collections this close together share a row.
MAX_STAMPS = 1 << 16
FULL = 2  # The oldest generation.


class _Stamp(NamedTuple):
    time: float
    stage: str
    details: dict[str, int]
    thread: int
    counts: tuple[int, int, int]
    is_enabled: bool


class CollectorClock(Instrument):
    tables: ClassVar = {"collections": "time:d gc_s:f:amount"}

    def __init__(self, core: Core) -> None:
        self._journal = core.journal
        self._stamps: deque[tuple[Any, ...]] = deque(maxlen=MAX_STAMPS)
        self._samples: deque[tuple[float, float, int, Site]] = deque(maxlen=1024)
        self._start: _Stamp | None = None
        core.journal.before_flush.append(self._write)
        core.events.start.append(self.start)
        core.events.sample.append(self.note_sample)
        core.events.release.append(self.stop)
        # The collector passes each callback its stage and its details. The first callback keeps
        # the details, and the second reads the stage as a property, which appends a stamp.
        self._details: dict[str, dict[str, int]] = {}
        stages = type("Stages", (), {stage: self._stamper(stage) for stage in ("start", "stop")})
        self._callbacks: list[Callable[..., Any]] = [
            self._details.__setitem__,
            partial(getattr, stages()),
        ]

    def start(self) -> None:
        gc.callbacks.extend(self._callbacks)

    def stop(self) -> None:
        gc.callbacks[:] = [each for each in gc.callbacks if each not in self._callbacks]

    def note_sample(self, site: Site, thread: int, asked_at: float, now: float) -> None:
        """A sample that waited for a collection to end shows the line that started it."""
        self._samples.append((asked_at, now, thread, site))

    def _write(self, until: float) -> None:
        began = seconds = 0.0
        for start, took in self._collections(until):
            if seconds and (
                took > EVENT_S or seconds > EVENT_S or start.time - began > MERGED_WITHIN_S
            ):
                self._journal.row("collections", began + seconds / 2, seconds)
                seconds = 0.0
            began, seconds = began if seconds else start.time, seconds + took
            if took > EVENT_S:
                site = self._site_during(start, took)
                generation = start.details["generation"]
                how = "called" if _was_called(start, site) else f"generation {generation}"
                self._journal.event("gc", start.time, took, site, how)
        if seconds:
            self._journal.row("collections", began + seconds / 2, seconds)

    def _stamper(self, stage: str) -> property:
        stamps = zip(
            iter(perf_counter, None),
            repeat(stage),
            map(self._details.get, repeat(stage)),
            iter(get_ident, None),
            iter(gc.get_count, None),
            iter(gc.isenabled, None),
        )
        return property(partial(next, map(self._stamps.append, stamps)))

    def _collections(self, until: float) -> Iterator[tuple[_Stamp, float]]:
        """The sample that shows a later one's line may not have been taken yet."""
        while self._stamps and self._stamps[0][0] <= until:
            stamp = _Stamp(*self._stamps.popleft())
            start, self._start = self._start, stamp if stamp.stage == "start" else None
            if start is not None and stamp.stage == "stop":
                yield start, stamp.time - start.time

    def _site_during(self, start: _Stamp, seconds: float) -> Site | None:
        for asked_at, now, thread, site in reversed(self._samples.copy()):
            if now < start.time:
                break
            if asked_at <= start.time + seconds and thread == start.thread:
                return site
        return None


def _was_called(start: _Stamp, site: Site | None) -> bool:
    """A generation is collected by itself only once its count has passed its threshold."""
    thresholds = program_thresholds()
    if not start.is_enabled:
        return True
    if start.details["generation"] == FULL and start.counts[FULL] <= thresholds[FULL]:
        return True
    # Since Python 3.12 the youngest count may fall again before its collection starts, so a low
    # count is evidence only in code that names the function.
    names = site.lines[-1][0].co_names if site is not None and site.lines else ()
    return "collect" in names and start.counts[0] < thresholds[0]


INSTRUMENT = CollectorClock
