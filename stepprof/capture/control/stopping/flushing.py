"""Writes out what the program's open files still hold."""

import gc
import io
import os
import stat
import sys

from stepprof.capture.ownership import ignoring

_BUFFERED = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)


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
        gc.unfreeze()  # The collector does not list frozen objects.
        for file in [each for each in gc.get_objects() if issubclass(type(each), _BUFFERED)]:
            with ignoring(Exception):
                status = os.fstat(descriptor := file.fileno())
                # A pipe may be full, and its flush would then never return.
                is_own = (descriptor, status.st_ino) not in self._inherited
                if stat.S_ISREG(status.st_mode) and is_own:
                    file.flush()
        for stream in (sys.stdout, sys.stderr):
            with ignoring(Exception):
                stream.flush()
