"""Appends records to one process's file."""

import json
import os
import time
import zlib
from collections import deque
from typing import Any

from stepprof.recording import format
from stepprof.recording.descriptors import open_apart

SLOW_WRITE_S = 0.001
SLOW_WRITES_TOLERATED = 3
FORGIVEN_AFTER_S = 60.0
_ROWS = {table: format.row_struct(table) for table in format.TABLES}
_PACK_STEP = _ROWS["steps"].pack
_STEP_OPENING = format.RECORD.pack(format.SYNC, format.STEP, _ROWS["steps"].size, 0)[:-4]


def _record(kind: int, payload: bytes) -> bytes:
    return format.RECORD.pack(format.SYNC, kind, len(payload), zlib.crc32(payload, kind)) + payload


class Writer:
    """Steps go to the file at once; everything else waits for `flush`, on another thread.

    A step that hangs while it holds the GIL stops that thread too, so only a step written at
    once is sure to survive a kill. While writes prove slow, steps wait for `flush` as well.
    """

    def __init__(self) -> None:
        self._fd: int | None = None
        self._slow_writes = 0
        self._last_slow_write = 0.0
        self._rows: dict[str, deque[bytes]] = {table: deque() for table in format.TABLES}
        self._notes: deque[list[Any]] = deque()

    def open(self, path: str, header: dict[str, Any]) -> None:
        self._fd = open_apart(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND)
        record = _record(format.HEADER, json.dumps({**header, "tables": format.TABLES}).encode())
        # Twice, because nothing else can be read without it.
        self._write(format.PREAMBLE.pack(format.MAGIC, format.VERSION) + record + record)

    def reopen(self, path: str) -> None:
        self._fd = open_apart(path, os.O_WRONLY | os.O_APPEND)

    def step(self, *values: float) -> None:
        row = _PACK_STEP(*values)
        if self._slow_writes >= SLOW_WRITES_TOLERATED:
            self._rows["steps"].append(row)
            return
        began = time.perf_counter()
        self._write(_STEP_OPENING + zlib.crc32(row, format.STEP).to_bytes(4, "little") + row)
        if time.perf_counter() - began > SLOW_WRITE_S:
            self._slow_writes += 1
            self._last_slow_write = began

    def row(self, table: str, *values: float) -> None:
        self._rows[table].append(_ROWS[table].pack(*values))

    def note(self, kind: str, *values: Any) -> None:
        self._notes.append([kind, *values])

    def flush(self) -> None:
        if self._fd is None:
            return
        # Rows first: a row that refers to a note is always queued after it.
        tables = {name: b"".join(_drain(rows)) for name, rows in self._rows.items() if rows}
        notes = _drain(self._notes)
        if tables or notes:
            sizes = {name: len(data) for name, data in tables.items()}
            index = json.dumps({"notes": notes, "sizes": sizes}, separators=(",", ":"))
            payload = b"".join([index.encode(), b"\n", *tables.values()])
            record = _record(format.BATCH, zlib.compress(payload, 3))
            began = time.perf_counter()
            self._write(record)
            is_quick = time.perf_counter() - began < SLOW_WRITE_S
            if is_quick and began - self._last_slow_write > FORGIVEN_AFTER_S:
                self._slow_writes = 0

    def close(self) -> None:
        fd, self._fd = self._fd, None
        if fd is not None:
            os.close(fd)

    def _write(self, data: bytes) -> None:
        while data and self._fd is not None:
            data = data[os.write(self._fd, data) :]


def _drain(queue: deque[Any]) -> list[Any]:
    return [queue.popleft() for _ in range(len(queue))]
