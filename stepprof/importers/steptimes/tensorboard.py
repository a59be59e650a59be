"""TensorBoard event files: TFRecord frames that hold Event messages in protobuf's wire format."""

import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache, lru_cache
from typing import BinaryIO

import numpy as np

from stepprof.errors import NoStepsError, StepprofError
from stepprof.importers.source import MB, Source
from stepprof.importers.steptimes.formats import recognise
from stepprof.importers.steptimes.names import meaning
from stepprof.importers.steptimes.sheet import Column, Mark, Options, Sheet
from stepprof.importers.steptimes.tables import timed_mark
from stepprof.recording.model import Floats

LARGEST_SCALAR_RECORD = 4096  # larger records are images or graphs, and are not worth a checksum
LARGEST_READ_RECORD = 64 * MB
# Field numbers in event.proto, summary.proto and tensor.proto.
WALL_TIME, STEP, SUMMARY = 1, 2, 5
TAG, SIMPLE_VALUE, IMAGE, HISTOGRAM, AUDIO, TENSOR = 1, 2, 4, 5, 6, 8
DTYPE, CONTENT, FLOAT_VALUES, DOUBLE_VALUES = 1, 4, 5, 6
FLOAT_FORMATS = {1: "<f", 2: "<d"}  # by dtype
FIXED_SIZES = {1: 8, 5: 4}  # by wire type

Point = tuple[int, float, int, float]  # Its place in the file, wall time, step and value.


def is_event_file(head: bytes) -> bool:
    return len(head) >= 12 and _checksum(head[:8]) == head[8:12]


def read_events(sources: Iterable[Source], options: Options) -> Sheet:
    series: dict[str, list[Point]] = defaultdict(list)
    marks: list[Mark] = []
    notes: list[str] = []
    place = 0
    for source in sources:
        marks.append(Mark(place + 1, "restart", source.name))
        with source.open() as stream:
            try:
                for place, record in enumerate(_records(stream, notes), place + 1):  # noqa: B020
                    _add_event(dict(_fields(record)), place, series, marks)
            except (LookupError, TypeError, ValueError, struct.error):
                raise StepprofError("holds a damaged TensorBoard record. Copy it again.") from None
    if not series:
        raise NoStepsError("is a TensorBoard event file with no scalars. Give the run's folder.")
    sheet = _align({tag: np.array(points).T for tag, points in series.items()}, options)
    return replace(sheet, marks=sheet.marks + marks, notes=notes)


def _align(series: dict[str, Floats], options: Options) -> Sheet:
    """One row for each point of the tag that best times the steps. Tags need not share steps."""
    densest = max(len(points[0]) for points in series.values())

    def fitness(tag: str) -> tuple[bool, float, bool, float]:
        sense, steps = meaning(tag), series[tag][2]
        is_time = sense.role == "time" and len(steps) >= 0.1 * densest
        # A tag such as "epoch" is written again with each evaluation.
        count = len(steps) - 1.5 * np.sum(np.diff(steps) == 0)
        return options.chooses(tag), sense.score * is_time, sense.role != "evaluation", count

    anchor = max(series, key=fitness)
    lines, wall_times, steps, _ = series[anchor]
    columns = [Column("global step", steps), Column("wall_time", wall_times, True, dated=True)]
    known = recognise("\n".join(series))
    sheet = Sheet("tensorboard", lines.astype(np.int64), columns, list(series), known)
    for tag, (places, _, at, values) in series.items():
        role, column = meaning(tag).role, Column(tag, np.where(np.isfinite(values), values, np.nan))
        is_sparse = len(set(np.searchsorted(lines, places))) <= len(lines) / 2
        if tag == anchor or (role == "data" and np.array_equal(at, steps)):
            sheet.columns += [column] * (role in ("time", "data") or options.chooses(tag))
        elif role in ("evaluation", "checkpoint") and is_sparse:
            for row in np.flatnonzero(values).tolist():
                text = f"{tag} at step {at[row]:.0f}"
                sheet.marks.append(timed_mark(int(places[row]), role, text, column, row))
    return sheet


def _add_event(
    event: dict[int, bytes], place: int, series: dict[str, list[Point]], marks: list[Mark]
) -> None:
    (wall_time,) = struct.unpack("<d", event.get(WALL_TIME, bytes(8)))
    step = _varint(event.get(STEP, b"\0"), 0)[0]
    for _, encoded in _fields(event.get(SUMMARY, b"")):
        value = dict(_fields(encoded))
        tag = value.get(TAG, b"").decode(errors="replace")
        if (scalar := _scalar(value)) is not None:
            series[tag].append((place, wall_time, step if step < 1 << 53 else 0, scalar))
        elif value.keys() & {IMAGE, HISTOGRAM, AUDIO}:
            marks.append(Mark(place, "logging", f"{tag} at step {step}"))


def _scalar(value: dict[int, bytes]) -> float | None:
    if SIMPLE_VALUE in value:
        return float(struct.unpack("<f", value[SIMPLE_VALUE])[0])
    tensor = dict(_fields(value.get(TENSOR, b"")))
    layout = FLOAT_FORMATS.get(tensor.get(DTYPE, b"\0")[0])
    data = tensor.get(CONTENT) or tensor.get(FLOAT_VALUES) or tensor.get(DOUBLE_VALUES) or b""
    if layout is None or len(data) != struct.calcsize(layout):
        return None
    return float(struct.unpack(layout, data)[0])


def _fields(message: bytes) -> Iterator[tuple[int, bytes]]:
    """Each field's number and its bytes, still encoded."""
    at = 0
    while at < len(message):
        key, at = _varint(message, at)
        wire_type = key & 7
        if wire_type == 2:
            size, at = _varint(message, at)
        else:
            size = FIXED_SIZES[wire_type] if wire_type else _varint(message, at)[1] - at
        yield key >> 3, message[at : at + size]
        at += size


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        value |= (data[at] & 0x7F) << shift
        if data[at] < 0x80:
            return value, at + 1
        at += 1
    raise ValueError("endless varint")


def _records(stream: BinaryIO, notes: list[str]) -> Iterator[bytes]:
    while len(header := stream.read(12)) == 12 and any(header):
        if not is_event_file(header):
            raise ValueError("wrong checksum")
        size = int.from_bytes(header[:8], "little")
        is_read = size <= LARGEST_READ_RECORD
        while size > LARGEST_READ_RECORD and stream.read(LARGEST_READ_RECORD):
            size -= LARGEST_READ_RECORD
        record, checksum = stream.read(min(size, LARGEST_READ_RECORD)), stream.read(4)
        if len(checksum) < 4:
            break
        if is_read and size <= LARGEST_SCALAR_RECORD and _checksum(record) != checksum:
            raise ValueError("wrong checksum")
        yield record if is_read else b""
    if header:
        notes.append("The last record is cut off and was left out.")


@cache
def _crc_entry(value: int) -> int:
    for _ in range(8):
        value = (value >> 1) ^ (0x82F63B78 * (value & 1))
    return value


@lru_cache(maxsize=1024)  # Most records have one of a few lengths.
def _checksum(data: bytes) -> bytes:
    """CRC-32C, masked as TFRecord stores it."""
    crc = 0xFFFFFFFF
    for byte in data:
        crc = _crc_entry((crc ^ byte) & 0xFF) ^ (crc >> 8)
    crc ^= 0xFFFFFFFF
    return ((((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF).to_bytes(4, "little")
