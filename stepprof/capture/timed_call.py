"""Times one explicit sync, copy or allocator call."""

from time import perf_counter

from stepprof.capture.calls import BYTES, COUNT, SECONDS, WAITED
from stepprof.capture.journal import LiveCallSite
from stepprof.capture.meters import Meters


class TimedCall:
    def __init__(self, meters: Meters, call: LiveCallSite, phase: int, drains: bool) -> None:
        self._row = meters.calls.row(call, perf_counter())
        self._point = meters.clock.mark(phase) if meters.clock is not None else None
        self._drains = drains  # It returns only when the stream in use is empty.
        self._empties_all = meters.clock is not None and meters.clock.device.has_one_queue
        self.began = perf_counter()

    def end(self, size: int) -> float:
        now, row, point = perf_counter(), self._row, self._point
        seconds = now - self.began
        row[COUNT] += 1
        row[SECONDS] += seconds
        row[BYTES] += size
        if point is None:
            row[WAITED] += seconds * self._drains
        else:
            point.call, point.call_s = row, seconds
            if self._drains and self._empties_all:
                point.done_by = now
        return seconds
