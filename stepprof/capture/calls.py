"""Sums the timed sync, copy and allocator calls of each step, by site."""

from collections import deque

from stepprof.capture.journal import Journal, LiveCallSite
from stepprof.capture.sites import MAX_SITES, Site

TIME, SITE, COUNT, SECONDS, BYTES, WAITED, IDLE = range(7)
Row = list[float]


class CallLedger:
    """Rows wait here until the device has told how much of each call was a wait."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._numbers: dict[tuple[str, str, int, str | None], int] = {}
        self._of_step: dict[int, Row] = {}
        self.waiting: deque[Row] = deque()

    def row(self, call: LiveCallSite, now: float) -> Row:
        site: Site = call.site
        key = (call.op, call.kind, site.key, call.direction)
        number = self._numbers.get(key)
        if number is None:
            if len(self._numbers) >= MAX_SITES:
                self._numbers.clear()
            number = self._numbers[key] = self._journal.call_site_number(call)
        row = self._of_step.get(number)
        if row is None:
            row = self._of_step[number] = [now, number, 0, 0.0, 0.0, 0.0, 0.0]
            self.waiting.append(row)
        return row

    def start_step(self) -> None:
        self._of_step = {}

    def write(self, before: float) -> None:
        while self.waiting and self.waiting[0][TIME] < before:
            self._journal.writer.row("calls", *self.waiting.popleft())
