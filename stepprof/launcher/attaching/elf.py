"""Reads what entering needs from the file of an executable or a shared library."""

import mmap
import re
import struct
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

HEADER_SIZE = 64
_MAGIC = b"\x7fELF"
_CLASS_64, _MACHINE_X86_64 = b"\x02", b"\x3e\x00"
_PT_LOAD = 1
_SHT_RELA, _SHT_DYNSYM = 4, 11
_R_GLOB_DAT, _R_JUMP_SLOT = 6, 7


class Segment(NamedTuple):
    start: int
    end: int
    file_offset: int


class _Section(NamedTuple):
    kind: int
    offset: int
    size: int
    link: int


@dataclass
class Library:
    """A loaded library, with addresses as they are in the process that has loaded it."""

    path: str
    segments: list[Segment]
    functions: dict[str, int]  # The functions that it defines.
    slots: dict[str, int]  # Where it keeps the address of each function that it calls by name.


def is_x86_64(header: bytes) -> bool:
    return header[:5] == _MAGIC + _CLASS_64 and header[18:20] == _MACHINE_X86_64


def read_library(path: str, loaded_at: int, names: Collection[str]) -> Library | None:
    """Finds the symbols in `names`. Returns None unless the file is readable x86-64 code."""
    try:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return _parse(path, data, loaded_at, names) if is_x86_64(data[:HEADER_SIZE]) else None
    except (OSError, ValueError, LookupError, struct.error):
        return None


def _parse(path: str, data: mmap.mmap, loaded_at: int, names: Collection[str]) -> Library:
    segments_at, sections_at, segment_count, section_count = struct.unpack_from(
        "<32xQQ8xH2xH", data
    )
    headers = struct.iter_unpack(
        "<I4xQQ16xQ8x", data[segments_at : segments_at + 56 * segment_count]
    )
    loads = [each[1:] for each in headers if each[0] == _PT_LOAD]
    shift = loaded_at - (loads[0][1] & -mmap.PAGESIZE)
    segments = [Segment(shift + at, shift + at + size, offset) for offset, at, size in loads]
    headers = struct.iter_unpack(
        "<4xI16xQQI20x", data[sections_at : sections_at + 64 * section_count]
    )
    sections = [_Section(*each) for each in headers]

    def contents(section: _Section) -> bytes:
        return data[section.offset : section.offset + section.size]

    (symbols,) = (each for each in sections if each.kind == _SHT_DYNSYM)
    strings = contents(sections[symbols.link])
    name_at = {
        match.start(): name
        for name in names
        for match in re.finditer(f"{name}\0".encode(), strings)
    }
    library, name_of_symbol = Library(path, segments, {}, {}), {}
    entries = struct.iter_unpack("<I2xHQ8x", contents(symbols))
    for index, (name_offset, defined_in, address) in enumerate(entries):
        if name_offset in name_at:
            name_of_symbol[index] = name_at[name_offset]
            if defined_in:
                library.functions[name_at[name_offset]] = shift + address
    relocations = b"".join(contents(each) for each in sections if each.kind == _SHT_RELA)
    for address, kind, index in struct.iter_unpack("<QII8x", relocations):
        name = name_of_symbol.get(index)
        # Where a function has a slot of each kind, the data slot may lead to the jump slot.
        if name and (kind == _R_JUMP_SLOT or (kind == _R_GLOB_DAT and name not in library.slots)):
            library.slots[name] = shift + address
    return library
