"""Reads and rewrites a recording's notes. It knows the framing of records, and no table."""

import json
import zlib
from collections import defaultdict

from stepprof.recording.format import BATCH, PREAMBLE, RECORD, REPEAT, SYNC


def read_notes(data):
    batches = [_unpack(payload) for kind, payload in _records(data) if kind == BATCH]
    return [note for index, _ in batches for note in index["notes"]]


def rewrite_notes(data, change):
    """The same file with `change(note)` in place of each note.

    Its batches become one that is left uncompressed, because packing the whole file afterwards then
    makes it less than half the size. The repeats of notes are left out, since they would still hold
    the notes as they were.
    """
    records, notes, tables = [], [], defaultdict(bytes)
    for kind, payload in _records(data):
        if kind == BATCH:
            index, rows = _unpack(payload)
            notes += map(change, index["notes"])
            for name, size in index["sizes"].items():
                tables[name], rows = tables[name] + rows[:size], rows[size:]
        elif kind != REPEAT:
            records.append((kind, payload))
    index = {"notes": notes, "sizes": {name: len(rows) for name, rows in tables.items()}}
    line = json.dumps(index, separators=(",", ":")).encode()
    records.append((BATCH, zlib.compress(b"".join([line, b"\n", *tables.values()]), level=0)))
    framed = (RECORD.pack(SYNC, kind, len(p), zlib.crc32(p, kind)) + p for kind, p in records)
    return b"".join([data[: PREAMBLE.size], *framed])


def _records(data):
    at = PREAMBLE.size
    while at < len(data):
        sync, kind, length, checksum = RECORD.unpack_from(data, at)
        at += RECORD.size + length
        payload = data[at - length : at]
        assert (sync, checksum) == (SYNC, zlib.crc32(payload, kind)), "a record is damaged"
        yield kind, payload


def _unpack(payload):
    line, _, rows = zlib.decompress(payload).partition(b"\n")
    return json.loads(line), rows
