"""Numbers the sites of timed sync, copy and allocator calls, and sums those without an event."""

from stepprof.capture.core.events import Events, stop_listening
from stepprof.capture.core.journal import Journal, LiveCallSite
from stepprof.capture.core.stacks.sites import MAX_SITES

TIME, SITE, COUNT, SECONDS, BYTES, WAITED, IDLE = range(7)
Row = list[float]


class CallLedger:
    """A step has one row of the `calls` table for each site, which is written when it ends."""

    def __init__(self, journal: Journal, events: Events) -> None:
        self._journal, self._on_step = journal, events.after_step_start
        self._numbers: dict[tuple[str, str, int, str | None], int] = {}
        self._rows: dict[int, Row] = {}
        events.finish.append(self._write)

    def number_of(self, call: LiveCallSite) -> int:
        key = (call.op, call.kind, call.site.key, call.direction)
        number = self._numbers.get(key)
        if number is None:
            if len(self._numbers) >= MAX_SITES:
                self._numbers.clear()
            number = self._numbers[key] = self._journal.call_site_number(call)
        return number

    def row(self, site: int, now: float) -> Row:
        if not self._rows:  # It goes first, since a later listener may end the program.
            self._on_step.insert(0, self._write)
        return self._rows.setdefault(site, [now, site, 0, 0.0, 0.0, 0.0, 0.0])

    def _write(self, *_: object) -> None:
        rows, self._rows = self._rows, {}
        stop_listening(self._on_step, self._write)
        for row in rows.values():
            self._journal.row("calls", *row)
