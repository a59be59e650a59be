"""Notes when the recording began, so that a report knows how long the first step was in coming."""

import threading
from time import perf_counter
from typing import ClassVar

from stepprof.capture.core.instrument import Core, Instrument


class StartUp(Instrument):
    tables: ClassVar = {"start_up": "time:d began:d"}

    def __init__(self, core: Core) -> None:
        self._journal, self._began = core.journal, perf_counter()
        # An attacher comes on a thread of its own, long after the program has started up.
        if threading.get_ident() == threading.main_thread().ident:
            core.events.start.append(self._write)

    def _write(self) -> None:
        self._journal.row("start_up", perf_counter(), self._began)


INSTRUMENT = StartUp
