"""Finds room for the detour in a job, and the calls to send through it. It only reads the job."""

import mmap
import os
import re
import struct
from dataclasses import dataclass
from typing import NamedTuple

from stepprof.launcher.attaching import detour
from stepprof.launcher.attaching.elf import Library, read_library
from stepprof.launcher.attaching.targets import RUN_INSTEAD, Refusal, Target, denial

_RELEASES_GIL = "PyEval_SaveThread"
_MAIN_THREAD_CALLS = ("pthread_mutex_lock", "memcpy", "PyObject_Malloc")
_MAY_CALL_PYTHON = re.compile(r"/lib(python|torch_python)[^/]*$|\.(cpython-[^/]*|abi3)\.so$")
_NEVER_UNLOADED = re.compile(r"/lib(c|m|dl|pthread|util)(-[\d.]+)?\.so[\d.]*$")


class Redirection(NamedTuple):
    """A slot in a library's table of imported functions, and the two addresses it may hold."""

    slot: int
    original: int
    entry: int


class Placement(NamedTuple):
    address: int
    table: dict[str, int]
    redirections: list[Redirection]
    malloc_slot: int


class _Mapping(NamedTuple):
    start: int
    end: int
    permissions: str
    file_offset: int
    path: str


def place_detour(target: Target) -> Placement:
    try:
        with open(f"/proc/{target.pid}/mem", "rb", buffering=0) as memory:
            mappings = [_parse_mapping(line) for line in Target.read(target.pid).maps.splitlines()]
            return _Job(target.pid, memory.fileno(), mappings).place()
    except PermissionError:
        raise denial(target.pid) from None
    except (OSError, LookupError, struct.error):
        reason = "it has ended, or its Python is built in a way that stepprof cannot enter"
        raise Refusal(target.pid, f"{reason}: {RUN_INSTEAD}") from None


def _parse_mapping(line: str) -> _Mapping:
    span, permissions, offset, _, _, *path = line.split(maxsplit=5)
    start, end = (int(each, 16) for each in span.split("-"))
    return _Mapping(start, end, permissions, int(offset, 16), "".join(path))


@dataclass
class _Job:
    """A job's memory. The methods raise `LookupError` if the detour lacks something it needs."""

    pid: int
    memory: int
    mappings: list[_Mapping]

    def place(self) -> Placement:
        libraries = self._read_libraries()
        interpreters = [each for each in libraries if _RELEASES_GIL in each.functions]
        python = interpreters[0]
        hosts = [python, *(each for each in libraries if _NEVER_UNLOADED.search(each.path))]
        address = self._find_room_for_code(hosts)
        table = dict.fromkeys(detour.TABLE, 0) | python.functions
        table["is_armed"] = self._find_spare_byte(hosts)
        # The slot has the allocator that the job really uses, which may be a preloaded one.
        table["malloc"] = self._read_address(python.slots["malloc"])
        redirections = []

        entry = address + detour.OFFSET_OF_LABEL[_RELEASES_GIL]
        for library in libraries:
            if (slot := library.slots.get(_RELEASES_GIL)) is not None:
                value = self._read_address(slot)
                # A slot that was never used points into its own library. Any other value may be
                # one that the linker has yet to add to, as it loads that library.
                if value in (entry, table[_RELEASES_GIL]):
                    redirections.append(Redirection(slot, table[_RELEASES_GIL], entry))
                elif any(each.start <= value < each.end for each in library.segments):
                    redirections.append(Redirection(slot, value, entry))

        for name in _MAIN_THREAD_CALLS:
            if (slot := python.slots.get(name)) is not None:
                entry, value = address + detour.OFFSET_OF_LABEL[name], self._read_address(slot)
                if value == entry:  # An earlier attacher was killed before it could clean up.
                    value = self._read_address(address + 8 * detour.TABLE.index(name))
                table[name] = value
                redirections.append(Redirection(slot, value, entry))

        if not all(self._is_code(table[name]) for name in ("malloc", *detour.PYTHON_CALLS)):
            raise LookupError("a function is missing, or the linker has not finished")
        return Placement(address, table, redirections, python.slots["malloc"])

    def _read_libraries(self) -> list[Library]:
        """The executable comes first, as it does when the linker looks for a function."""
        executable = os.readlink(f"/proc/{self.pid}/exe")
        paths = {each.path for each in self.mappings if "x" in each.permissions}
        starts: dict[str, int] = {}
        for start, _, _, file_offset, path in self.mappings:
            is_wanted = _MAY_CALL_PYTHON.search(path) or _NEVER_UNLOADED.search(path)
            if file_offset == 0 and path in paths and (is_wanted or path == executable):
                starts.setdefault(path, start)
        in_order = sorted(starts, key=lambda path: (path != executable, path))
        return list(filter(None, (read_library(p, starts[p], detour.TABLE) for p in in_order)))

    def _find_room_for_code(self, hosts: list[Library]) -> int:
        """A library's code seldom fills its last page, and nothing uses the rest.

        A thread may be in the detour at any time, so it is never erased. Each attach finds the
        same place, and writes the same instructions there.
        """
        for library in hosts:
            for segment in library.segments:
                address = _end_of_page(segment.end) - detour.SIZE
                if not (self._is_code(address) and _is_unused(library, address, detour.SIZE)):
                    continue
                present = os.pread(self.memory, detour.SIZE, address)
                with open(library.path, "rb") as file:
                    file.seek(segment.file_offset + address - segment.start)
                    is_untouched = present == file.read(detour.SIZE)
                if is_untouched or present.endswith(detour.INSTRUCTIONS):
                    return address
        raise LookupError("no room for the code")

    def _find_spare_byte(self, hosts: list[Library]) -> int:
        """A library's variables seldom fill their last page either."""
        for library in hosts:
            for segment in library.segments:
                address = _end_of_page(segment.end) - 1
                if _is_unused(library, address, 1) and "w" in self._permissions(address):
                    return address
        raise LookupError("no room for the flag")

    def _read_address(self, address: int) -> int:
        return int(struct.unpack("<Q", os.pread(self.memory, 8, address))[0])

    def _is_code(self, address: int) -> bool:
        return "x" in self._permissions(address)

    def _permissions(self, address: int) -> str:
        return "".join(
            each.permissions for each in self.mappings if each.start <= address < each.end
        )


def _end_of_page(address: int) -> int:
    return address + -address % mmap.PAGESIZE


def _is_unused(library: Library, address: int, size: int) -> bool:
    return all(each.end <= address or address + size <= each.start for each in library.segments)
