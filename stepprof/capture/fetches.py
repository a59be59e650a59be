"""Times `iter()` and `next()` on loaders. Only a fetch that returns can start a step."""

import sys
from time import perf_counter

from stepprof.capture.adapter import Adapter
from stepprof.capture.phase_clock import OPEN
from stepprof.capture.recorder import Recorder
from stepprof.capture.sites import Site
from stepprof.capture.step_log import DATA, LOADER_START

EVENT_S = 0.002
EVENT_SPACING_S = 0.25


class Fetches:
    """If they are `marked`, each one starts a step. Its methods never raise."""

    def __init__(self, recorder: Recorder, marked: bool = False) -> None:
        self._recorder, self._marked = recorder, marked
        self._site: Site | None = None
        self._began = self._next_event = 0.0
        self._token = 0
        self._fresh_loader: int | None = None  # whose iter() has not had its first next()

    def enter(self, adapter: Adapter, loader: int, is_last: bool = False) -> bool:
        """True if `leave` must follow."""
        recorder = self._recorder
        try:
            if not recorder.admit(adapter, DATA):
                return False
            self._began = now = perf_counter()
            asked = recorder.finder.listening and loader != self._fresh_loader
            self._site = recorder.sites.at(sys._getframe(2)) if asked else None
            ranges = recorder.meters.ranges
            if ranges is not None and not is_last and (self._marked or self._likely_opens()):
                ranges.step(recorder.log.number + 1)
            recorder.busy = True
            self._token = recorder.phases.switch(DATA, now, OPEN)
        except BaseException as error:
            recorder.fail(error)
            return False
        return True

    def leave(self, loader: int, starting: bool, returned: bool) -> None:
        recorder, began = self._recorder, self._began
        try:
            if returned and self._marked:
                recorder.cut(began, exactly=True)
            elif returned and self._site is not None:
                recorder.arrive(DATA, self._site, loader, began)
            seconds, sums = recorder.leave(self._token) - began, recorder.log.sums
            if not returned and recorder.evaluation.evaluating:
                sums[DATA] = max(sums[DATA] - seconds, 0.0)
                return
            first = starting or loader == self._fresh_loader
            self._fresh_loader = loader if starting and not self._marked else None
            if first or not returned:
                sums[LOADER_START] += seconds
            recorder.evaluation.fetched(loader, seconds, first)
            # Name the loop's line now and then, for waits too short for the sampler.
            if seconds > EVENT_S and (first or began > self._next_event):
                self._next_event = began + max(EVENT_SPACING_S, 20 * seconds)
                recorder.journal.event("loader", began, seconds, recorder.sites.at(sys._getframe()))
        except BaseException as error:
            recorder.fail(error)

    def _likely_opens(self) -> bool:
        """A range must begin before the fetch does, when it is not yet known to succeed."""
        log, anchor, site = self._recorder.log, self._recorder.finder.anchor, self._site
        if site is None or log.provisional:
            return False
        return log.start is None or (anchor is not None and site.compare(anchor) <= 0)
