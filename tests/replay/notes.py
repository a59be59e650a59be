"""Reads and rewrites a recording's notes. It knows the framing of records, and no table."""

import json
import zlib

from stepprof.recording.format import BATCH, PREAMBLE, RECORD, REPEAT, SYNC


def read_notes(data):
    batches = [_unpack(payload) for kind, payload in _records(data) if kind == BATCH]
    return [note for index, _ in batches for note in index["notes"]]


def rewrite_notes(data, change):
    """The same file with `change(note)` in place of each note.

    Batches are left uncompressed, because packing the whole file afterwards makes it half the size.
    The repeats of notes are left out, since they would still hold the notes as they were.
    """
    parts = [data[: PREAMBLE.size]]
    for kind, payload in _records(data):
        if kind == REPEAT:
            continue
        if kind == BATCH:
            index, rows = _unpack(payload)
            index["notes"] = [change(note) for note in index["notes"]]
            line = json.dumps(index, separators=(",", ":")).encode()
            payload = zlib.compress(line + b"\n" + rows, level=0)
        parts += [RECORD.pack(SYNC, kind, len(payload), zlib.crc32(payload, kind)), payload]
    return b"".join(parts)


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
