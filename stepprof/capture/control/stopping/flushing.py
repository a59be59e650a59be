"""Writes out what the program's open files still hold."""

import gc
import io
import os
import stat
import sys
from itertools import chain, compress, repeat, starmap
from typing import Any

from stepprof.capture.patching.ownership import ignoring

_BUFFERED = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)


def _buffered_files() -> list[Any]:
    """The search runs wholly in C, so that no other thread gets the GIL meanwhile.

    One that was building a tuple would raise `SystemError` on finding that our list holds it too.
    """
    gc.unfreeze()  # The collector does not list frozen objects.
    objects: list[Any] = []
    files: list[Any] = []
    are_files = map(issubclass, map(type, objects), repeat(_BUFFERED))
    listing = map(objects.extend, starmap(gc.get_objects, [()]))
    choosing = map(files.extend, [compress(objects, are_files)])
    list(chain(listing, choosing, starmap(objects.clear, [()])))
    return files


class OpenFiles:
    def __init__(self) -> None:
        self._inherited: set[tuple[int, int]] = set()

    def note_inherited(self) -> None:
        """After a fork the buffers hold the parent's lines, which must not be written twice."""
        with ignoring(OSError):
            for descriptor in map(int, os.listdir("/dev/fd")):
                with ignoring(OSError):
                    self._inherited.add((descriptor, os.fstat(descriptor).st_ino))

    def flush(self) -> None:
        for file in _buffered_files():
            with ignoring(Exception):
                status = os.fstat(descriptor := file.fileno())
                # A pipe may be full, and its flush would then never return.
                is_own = (descriptor, status.st_ino) not in self._inherited
                if stat.S_ISREG(status.st_mode) and is_own:
                    file.flush()
        for stream in (sys.stdout, sys.stderr):
            with ignoring(Exception):
                stream.flush()
