"""Writes stacks, events and facts to the file. What takes long is done off the training thread."""

import itertools
import linecache
import math
import threading
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple

from stepprof.capture.core.stacks.sites import Site
from stepprof.capture.core.stacks.source_files import is_users_file, notebook_cell
from stepprof.recording.credentials import mask_credentials
from stepprof.recording.writer import Writer
from stepprof.steps.calls import Call

MAX_SOURCE_CHARACTERS = 200
MAX_FRAMES = 50_000
NOTES_IN_BATCH = 100
LONGEST_HOLD_S = 0.0003  # A flush holds the GIL for no longer than this at a time.


class LiveCallSite(NamedTuple):
    """A `CallSite` whose stacks have not been written yet."""

    op: str
    kind: str
    device: str
    site: Site
    direction: str | None = None
    shapes: str = ""
    module: str = ""
    origin: Site | None = None
    dtype: str = ""


class Journal:
    def __init__(self, writer: Writer, first_number: int = 1) -> None:
        self.writer = writer
        self.row, self.note, self.declare = writer.row, writer.note, writer.declare
        self.queue_of = writer.queue_of
        # Each writes what it has gathered up to the time that it is given.
        self.before_flush: list[Callable[[float], None]] = []
        self._numbers = itertools.count(first_number)
        self._unwritten: deque[Site] = deque()
        self._later: deque[Callable[[], Iterator[list[Any]]]] = deque()
        self._flushing = threading.RLock()
        self._frames: dict[tuple[str, int, str], int] = {}
        self._facts: dict[str, Any] = {}
        self._skipped: set[str] = set()

    def stack_number(self, site: Site | None) -> int:
        if site is None:
            return 0
        if not site.number:
            site.number = next(self._numbers)
            self._unwritten.append(site)
        return site.number

    def place_number(self, site: Site) -> int:
        """The number of its stack, with what the step finder needs written down at once."""
        number = self.stack_number(site)
        if not site.has_place_note:
            place = site.place()
            loops = place.loops, place.depths, place.own_loops, place.loop_lines
            self.note("place", number, place.path, *loops)
            site.has_place_note = True
        return number

    def call_number(self, call: Call, site: Site) -> int:
        number, fields = next(self._numbers), (call.owner, call.role, call.offset, call.names)
        self.note("call", number, call.kind, self.place_number(site), *fields)
        return number

    def call_site_fields(self, call: LiveCallSite) -> list[Any]:
        stack, origin = self.stack_number(call.site), self.stack_number(call.origin)
        return [*call[:3], stack, *call[4:7], origin, call.dtype]

    def call_site_number(self, call: LiveCallSite) -> int:
        number = next(self._numbers)
        self.note("call_site", number, *self.call_site_fields(call))
        return number

    def event(
        self, kind: str, time: float, seconds: float, site: Site | None, detail: str = ""
    ) -> None:
        self.note("event", time, kind, seconds, self.stack_number(site), detail)

    def facts(self, **facts: Any) -> None:
        changed = {key: value for key, value in facts.items() if self._facts.get(key) != value}
        if changed:
            self._facts.update(changed)
            self.note("info", changed)

    def skip(self, check: str, reason: str) -> None:
        if check not in self._skipped:
            self._skipped.add(check)
            self.note("skipped", check, reason)

    def note_later(self, make_notes: Callable[..., Iterator[list[Any]]], *given: Any) -> None:
        """The generator is made later too, since Python drops an error raised while one closes."""
        self._later.append(partial(make_notes, *given))

    def write_ready(self, until: float) -> None:
        """Write the rows and notes that are ready, and leave stacks for `flush` to name."""
        with self._flushing:
            self._gather(until)
            self.writer.flush()

    def flush(self, until: float = math.inf, pause: Callable[[], None] = lambda: None) -> None:
        """`pause` is called between short pieces of work, to let the training thread run."""
        with self._flushing:
            resumed = perf_counter()
            self._gather(until)
            for count, note in enumerate(self._waiting_notes(), 1):
                if note:  # An empty one only gives a chance to pause.
                    self.note(*note)
                if not count % NOTES_IN_BATCH:
                    self.writer.flush()
                if perf_counter() - resumed > LONGEST_HOLD_S:
                    pause()
                    resumed = perf_counter()
            self.writer.flush()

    def discard(self) -> None:
        """Forget what has not been written, once it never will be."""
        self._unwritten.clear()
        self._later.clear()
        self.writer.discard()

    def _gather(self, until: float) -> None:
        for write in self.before_flush:
            write(until)

    def _waiting_notes(self) -> Iterator[list[Any]]:
        while self._later:
            yield from self._later.popleft()()
        while self._unwritten:
            site = self._unwritten.popleft()
            frames = [self._frame_number(c.co_filename, line, c.co_name) for c, line in site.lines]
            yield ["stack", site.number, frames]

    def _frame_number(self, file: str, line: int, function: str) -> int:
        key = (file, line, function)
        if key not in self._frames:
            if len(self._frames) >= MAX_FRAMES:
                self._frames.clear()
            self._frames[key] = next(self._numbers)
            user = is_users_file(file)
            source = self._source(file, line) if user else ""
            name = notebook_cell(file) or file
            self.note("frame", self._frames[key], name, line, function, user, source)
        return self._frames[key]

    def _source(self, file: str, line: int) -> str:
        text = linecache.getline(file, line).strip()
        if not (text and self.writer.prepare_to_quote(file)):
            return ""
        # It is masked first, since a credential that was cut short may no longer look like one.
        return mask_credentials(text)[:MAX_SOURCE_CHARACTERS]
