"""Samples the main thread between the framework's import and the first step.

A process that never trains must stay as it is, so this keeps little and ends at the first fork.
"""

import os
import threading
from _thread import allocate_lock
from time import perf_counter
from typing import ClassVar

from stepprof.capture.core.instrument import Core, Instrument
from stepprof.capture.core.stacks import thread_stacks
from stepprof.capture.core.stacks.sites import Site, Sites
from stepprof.capture.core.stacks.source_files import is_users_file
from stepprof.capture.core.threads import collector_pause
from stepprof.capture.core.threads.hidden_thread import HiddenThread
from stepprof.capture.patching.ownership import ignoring

SHORTEST_INTERVAL_S, SAMPLES_IN_AGE = 0.2, 50  # The rate falls as the start-up grows long.
LONGEST_S = 3600.0
MAX_LINES = 200
JOIN_S = 1.0

_running: list["StartUpLines"] = []
_has_forked = False


class StartUpLines(Instrument):
    tables: ClassVar = {"start_up_lines": "time:d stack:I seconds:f"}

    def __init__(self, core: Core) -> None:
        self._journal, self._main = core.journal, threading.get_ident()
        self._seen: dict[tuple[str, int], tuple[Site, float]] = {}
        self._stopping, self._thread = allocate_lock(), HiddenThread(self._run)
        if _has_forked or self._main != threading.main_thread().ident:
            return
        self._stopping.acquire()
        core.events.start.append(self._write)
        core.events.release.append(self.stop)
        _running.append(self)
        self._thread.start()

    def stop(self) -> None:
        with ignoring(ValueError):  # It may be stopped twice, and from two threads.
            _running.remove(self)
            self._stopping.release()
            self._thread.join(JOIN_S)

    def _run(self) -> None:
        sites, began = Sites(), perf_counter()
        last = began
        with ignoring(Exception):  # The report then says that it has no lines.
            while last - began < LONGEST_S:
                interval = max(SHORTEST_INTERVAL_S, (last - began) / SAMPLES_IN_AGE)
                is_stopped = collector_pause.rest(self._stopping.acquire, True, interval)
                if is_stopped or thread_stacks.why_unsafe() is not None:
                    return
                now = perf_counter()
                self._add(sites.of_thread(self._main), now - last)
                last = now

    def _add(self, site: Site, seconds: float) -> None:
        """Only the user's innermost line is kept, since an import has thousands of stacks."""
        line = next((e for e in reversed(site.lines) if is_users_file(e[0].co_filename)), None)
        if line is None:
            return
        key = line[0].co_filename, line[1]
        if key in self._seen or len(self._seen) < MAX_LINES:
            kept, earlier_s = self._seen.get(key) or (Site((line,), 0, frozenset()), 0.0)
            self._seen[key] = kept, earlier_s + seconds

    def _write(self) -> None:
        self.stop()
        journal, now = self._journal, perf_counter()
        for site, seconds in list(self._seen.values()):
            journal.row("start_up_lines", now, journal.stack_number(site), seconds)


def _before_fork() -> None:
    """Python warns of a fork beside another thread, and a child must not start one of ours."""
    global _has_forked
    _has_forked = True
    for each in list(_running):
        each.stop()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork)

INSTRUMENT = StartUpLines
