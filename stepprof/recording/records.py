"""Decodes a `.stepprof` file into its header, tables and notes, skipping what is damaged."""

import json
import re
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np

from stepprof.errors import StepprofError
from stepprof.recording import format
from stepprof.recording.model import Table

MAX_RECORD_BYTES = 256 << 20  # packed or unpacked
HEADER_BYTES = 1 << 16
ROWS_AT_ONCE = 4096  # few enough to stay in the cache


class Contents:
    def __init__(self, header: dict[str, Any]) -> None:
        self.header = header
        self.tables: dict[str, Table] = {
            name: np.zeros(0, _row_type(columns))
            for name, columns in (format.TABLES | header["tables"]).items()
        }
        self.notes: dict[str, list[list[Any]]] = defaultdict(list)
        self.intact_bytes = format.PREAMBLE.size
        self.damaged_bytes = 0
        self.since = -np.inf  # Spans before this time are kept only so that the finder can settle.

    def add(self, data: bytes) -> int:
        """Take in the whole records of `data`. Returns where the last of them ends."""
        chunks: dict[str, list[bytes]] = defaultdict(list)
        end = 0
        for kind, payload, end in _intact_records(data):  # noqa: B007
            self.intact_bytes += format.RECORD.size + len(payload)
            if kind == format.STEP:
                chunks["steps"].append(payload)
            elif kind == format.BATCH:
                _unpack_batch(payload, chunks, self.notes)
        for name in chunks.keys() & self.tables.keys():
            self._add_rows(name, b"".join(chunks[name]))
        return end

    def add_whole_file(self, data: bytes) -> None:
        """As `add`, but much faster over many steps."""
        rows, rest = _take_steps(data, self.tables["steps"].itemsize)
        self._add_rows("steps", rows)
        self.intact_bytes += len(data) - len(rest)
        self.add(rest)
        self.damaged_bytes = len(data) - self.intact_bytes

    def _add_rows(self, name: str, data: bytes) -> None:
        earlier = self.tables[name]
        rows = np.frombuffer(data, earlier.dtype)
        self.tables[name] = np.concatenate([earlier, rows]) if len(earlier) else rows


@contextmanager
def explaining_failure(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StepprofError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, LookupError, TypeError, zlib.error) as error:
        raise StepprofError(f"{path} is damaged ({error}). Record the run again") from error


def is_recording_file(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return path.suffix == format.SUFFIX or file.read(len(format.MAGIC)) == format.MAGIC


def read_header(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        return _header(path, file.read(HEADER_BYTES))


def read_contents(path: Path) -> Contents:
    data = path.read_bytes()
    contents = Contents(_header(path, data))
    contents.add_whole_file(data)
    return contents


def _row_type(columns: str) -> np.dtype[Any]:
    return np.dtype([(column[:-2], "<" + column[-1]) for column in columns.split()])


def _take_steps(data: bytes, size: int) -> tuple[bytes, bytes]:
    """All step rows at once, and the file without them. None if anything is in doubt."""
    opening = format.RECORD.pack(format.SYNC, format.STEP, size, 0)[:-4]
    record = re.escape(opening) + b".{%d}" % (4 + size)
    parts = re.split(b"(%s(?:%s)*)" % (record, record), data, flags=re.DOTALL)
    layout = [("opening", f"V{len(opening)}"), ("checksum", "<u4"), ("row", f"V{size}")]
    records = np.frombuffer(b"".join(parts[1::2]), layout)
    for first in range(0, len(records), ROWS_AT_ONCE):
        some = records[first : first + ROWS_AT_ONCE]
        checksums = map(zlib.crc32, some["row"].tolist(), repeat(format.STEP))
        if list(checksums) != some["checksum"].tolist():
            return b"", data
    return records["row"].tobytes(), b"".join(parts[::2])


def _header(path: Path, data: bytes) -> dict[str, Any]:
    if data.startswith(format.MAGIC) and len(data) >= format.PREAMBLE.size:
        version = format.PREAMBLE.unpack_from(data)[1]
        if version > format.VERSION:
            raise StepprofError(
                f"{path} is in recording format {version}, newer than this stepprof reads "
                f"({format.VERSION}): upgrade stepprof"
            )
    for kind, payload, _ in _intact_records(data[:HEADER_BYTES]):
        if kind == format.HEADER:
            header: dict[str, Any] = json.loads(payload)
            return header
    raise StepprofError(f"{path} is damaged: it has no readable header. Record the run again")


def _intact_records(data: bytes) -> Iterator[tuple[int, bytes, int]]:
    """The kind, the payload and the end of each."""
    unpack, size = format.RECORD.unpack_from, format.RECORD.size
    at, last = 0, len(data) - size
    while 0 <= at <= last:
        sync, kind, length, checksum = unpack(data, at)
        end = at + size + length
        if sync == format.SYNC and length <= MAX_RECORD_BYTES and end <= len(data):
            payload = data[at + size : end]
            if zlib.crc32(payload, kind) == checksum:
                yield kind, payload, end
                at = end
                continue
        at = data.find(format.SYNC, at + 1)


def _unpack_batch(
    payload: bytes, chunks: dict[str, list[bytes]], notes: dict[str, list[list[Any]]]
) -> None:
    line, _, rows = zlib.decompressobj().decompress(payload, MAX_RECORD_BYTES).partition(b"\n")
    index = _plain_index(line) if line.startswith(b'{"notes":[],') else json.loads(line)
    for kind, *values in index["notes"]:
        notes[kind].append(values)
    at = 0
    for name, size in index["sizes"].items():
        chunks[name].append(rows[at : at + size])
        at += size


@lru_cache(maxsize=4096)
def _plain_index(line: bytes) -> Any:
    """Most batches have no notes, and the same few sizes."""
    return json.loads(line)
