"""Appends records to one process's file."""

import json
import os
import time
import zlib
from collections import deque
from collections.abc import Callable
from itertools import islice
from typing import Any

from stepprof.recording import format
from stepprof.recording.descriptors import open_apart
from stepprof.recording.permissions import narrow_to_readers_of
from stepprof.recording.repeats import Repeats

SLOW_WRITE_S = 0.001
SLOW_WRITES_TOLERATED = 3
FORGIVEN_AFTER_S = 60.0
_ROWS = {table: format.row_struct(table) for table in format.TABLES}


def _record(kind: int, payload: bytes) -> bytes:
    return format.RECORD.pack(format.SYNC, kind, len(payload), zlib.crc32(payload, kind)) + payload


Maker = Callable[..., Any]  # It is given a function and its arguments, and returns the result.


def make_call(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


class Writer:
    """Rows and notes wait in memory until `flush`."""

    def __init__(self) -> None:
        self._fd: int | None = None
        self._slow_writes = 0
        self._last_slow_write = 0.0
        self._rows: dict[str, deque[bytes]] = {table: deque() for table in format.TABLES}
        self._notes: deque[list[Any]] = deque()
        self._repeats = Repeats()
        self._path = ""
        self._may_quote: dict[str, bool] = {}  # It is kept by the script's path.

    def open(self, path: str, header: dict[str, Any]) -> None:
        self._fd = open_apart(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND)
        self._adopt(path)
        header = {**header, "tables": format.TABLES}
        record = _record(format.HEADER, json.dumps(header).encode())
        # Twice, because nothing else can be read without it.
        opening = format.PREAMBLE.pack(format.MAGIC, format.VERSION) + record + record
        self._write(opening)
        self._repeats.after_write(len(opening), [["header", header]])

    @property
    def descriptor(self) -> int | None:
        return self._fd

    def reopen(self, path: str) -> None:
        self._fd = open_apart(path, os.O_WRONLY | os.O_APPEND)
        self._adopt(path)

    def prepare_to_quote(self, script: str) -> bool:
        """Make the file no more readable than `script`. False if its text must be left out."""
        if script not in self._may_quote:
            fd = self._fd
            self._may_quote[script] = fd is None or narrow_to_readers_of([script], fd, self._path)
        return self._may_quote[script]

    def _adopt(self, path: str) -> None:
        """Lines may have been noted before there was a file to narrow."""
        self._path = os.path.abspath(path)
        scripts, self._may_quote = list(self._may_quote), {}
        for script in scripts:
            self.prepare_to_quote(script)

    @property
    def is_quick(self) -> bool:
        """False while writes prove slow, so that no training thread should wait for one."""
        return self._slow_writes < SLOW_WRITES_TOLERATED

    def note_slow_write(self) -> None:
        self._slow_writes += 1
        self._last_slow_write = time.perf_counter()

    def queue_of(self, table: str) -> deque[bytes]:
        """A hook that packs its own rows saves a call for each."""
        return self._rows[table]

    def row(self, table: str, *values: float) -> None:
        self._rows[table].append(_ROWS[table].pack(*values))

    def note(self, kind: str, *values: Any) -> None:
        self._notes.append([kind, *values])

    def flush(self, make: Maker = make_call) -> None:
        """`make` makes each of the calls that release the GIL."""
        if self._fd is None:
            return
        # Rows first: a row that refers to a note is always queued after it.
        waiting = {name: list(rows) for name, rows in self._rows.items() if rows}
        notes = list(self._notes)
        if waiting or notes:
            tables = {name: b"".join(rows) for name, rows in waiting.items()}
            sizes = {name: len(data) for name, data in tables.items()}
            index = json.dumps({"notes": notes, "sizes": sizes}, separators=(",", ":"))
            payload = b"".join([index.encode(), b"\n", *tables.values()])
            record = _record(format.BATCH, make(zlib.compress, payload, 1))
            repeated, repeat = self._repeats.due(notes)
            if repeated:
                record = _record(format.REPEAT, make(zlib.compress, repeat, 1)) + record
            began = time.perf_counter()
            self._write(record, make)
            is_slow = time.perf_counter() - began > SLOW_WRITE_S
            # They leave their queues only now, since a signal handler may raise at any point.
            for name, rows in waiting.items():
                _drop(self._rows[name], len(rows))
            _drop(self._notes, len(notes))
            self._repeats.after_write(len(record), notes, repeated)
            if is_slow and make is make_call:
                self.note_slow_write()
            elif is_slow:  # The sampler may only have waited for the GIL, which is no proof.
                self._last_slow_write = began
            elif began - self._last_slow_write > FORGIVEN_AFTER_S:
                self._slow_writes = 0

    def close(self) -> None:
        fd, self._fd = self._fd, None
        if fd is not None:
            os.close(fd)

    def _write(self, data: bytes, make: Maker = make_call) -> None:
        while data and self._fd is not None:
            data = data[make(os.write, self._fd, data) :]


def _drop(queue: deque[Any], count: int) -> None:
    deque(islice(iter(queue.popleft, None), count), maxlen=0)
