"""Appends records to one process's file."""

import json
import os
import struct
import time
import zlib
from collections import deque
from collections.abc import Callable, Mapping
from itertools import islice
from typing import Any

from stepprof.recording import format
from stepprof.recording.descriptors import HeldFile
from stepprof.recording.permissions import narrow_to_readers_of
from stepprof.recording.repeats import Repeats


def _record(kind: int, payload: bytes) -> bytes:
    return format.RECORD.pack(format.SYNC, kind, len(payload), zlib.crc32(payload, kind)) + payload


Maker = Callable[..., Any]  # It is given a function and its arguments, and returns the result.


def make_call(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


class Writer:
    """Rows and notes wait in memory until `flush`."""

    def __init__(self, make: Maker = make_call) -> None:
        """`make` makes each of the calls that may block for long."""
        self._file: HeldFile | None = None
        self._make = make
        self.last_write_s = 0.0
        self._layouts: dict[str, format.Layout] = {}
        self._structs: dict[str, struct.Struct] = {}
        self._rows: dict[str, deque[bytes]] = {}
        self._has_header = False
        self._notes: deque[list[Any]] = deque()
        self._repeats = Repeats()
        self._path = ""
        self._may_quote: dict[str, bool] = {}  # It is kept by the script's path.
        self.declare(format.TABLES)

    def declare(self, tables: Mapping[str, format.Layout]) -> None:
        """The header describes the tables that are known by then, and a note each later one."""
        for name, layout in tables.items():
            self._structs[name], self._rows[name] = format.row_struct(layout), deque()
            self._layouts[name] = layout
            if self._has_header:
                self.note("table", name, layout)

    def open(self, path: str, header: dict[str, Any]) -> None:
        self._file = HeldFile(path, os.O_WRONLY | os.O_APPEND, is_new=True)
        self._adopt(path)
        self._has_header = True
        header = {**header, "tables": self._layouts.copy()}
        record = _record(format.HEADER, json.dumps(header).encode())
        # Twice, because nothing else can be read without it.
        opening = format.PREAMBLE.pack(format.MAGIC, format.VERSION) + record + record
        self._write(opening)
        self._repeats.after_write(len(opening), [["header", header]])

    @property
    def is_open(self) -> bool:
        return self._file is not None

    def reopen(self, path: str) -> None:
        self._file = HeldFile(path, os.O_WRONLY | os.O_APPEND)
        self._adopt(path)

    def prepare_to_quote(self, script: str) -> bool:
        """Make the file no more readable than `script`. False if its text must be left out."""
        if script not in self._may_quote:
            fd = None if self._file is None else self._file.descriptor()
            self._may_quote[script] = fd is None or narrow_to_readers_of([script], fd, self._path)
        return self._may_quote[script]

    def _adopt(self, path: str) -> None:
        """Lines may have been noted before there was a file to narrow."""
        self._path = os.path.abspath(path)
        scripts, self._may_quote = list(self._may_quote), {}
        for script in scripts:
            self.prepare_to_quote(script)

    def queue_of(self, table: str) -> deque[bytes]:
        """A hook that packs its own rows saves a call for each."""
        return self._rows[table]

    def row(self, table: str, *values: float) -> None:
        self._rows[table].append(self._structs[table].pack(*values))

    def note(self, kind: str, *values: Any) -> None:
        self._notes.append([kind, *values])

    def flush(self) -> None:
        if self._file is None:
            return
        # Rows first: a row that refers to a note is always queued after it.
        queues = self._rows.copy()  # Another thread may declare a table meanwhile.
        tables = {name: b"".join(_take(rows)) for name, rows in queues.items() if rows}
        notes = _take(self._notes)
        if tables or notes:
            sizes = {name: len(data) for name, data in tables.items()}
            index = json.dumps({"notes": notes, "sizes": sizes}, separators=(",", ":"))
            payload = b"".join([index.encode(), b"\n", *tables.values()])
            record = _record(format.BATCH, self._make(zlib.compress, payload, 1))
            repeated, repeat = self._repeats.due(notes)
            if repeated:
                record = _record(format.REPEAT, self._make(zlib.compress, repeat, 1)) + record
            self._write(record)
            self._repeats.after_write(len(record), notes, repeated)

    def discard(self) -> None:
        self._notes.clear()
        for rows in self._rows.copy().values():
            rows.clear()

    def close(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            file.close()

    def _write(self, data: bytes) -> None:
        began = time.perf_counter()
        while data and (file := self._file) is not None:
            data = data[self._make(os.write, file.descriptor(), data) :]
        self.last_write_s = time.perf_counter() - began


def _take(queue: deque[Any]) -> list[Any]:
    """Other threads go on appending, so the queue is never iterated over."""
    return list(islice(iter(queue.popleft, None), len(queue)))
