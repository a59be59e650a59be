"""Descriptors that stay open inside someone else's process.

A program may close every descriptor and then open files, which get the same numbers. Ours are far
above its own, and each is checked before it is used or closed.
"""

import contextlib
import errno
import os
import sys

if sys.platform != "win32":
    import fcntl

FIRST_NUMBER = 512


class HeldDescriptor:
    """It takes over `number`, which the caller must not use again."""

    def __init__(self, number: int) -> None:
        self._number = move_apart(number)
        self._identity = identify(self._number)

    def descriptor(self) -> int:
        if not self._is_ours():
            raise OSError(errno.EBADF, "the program has closed stepprof's descriptor")
        return self._number

    def close(self) -> None:
        number, self._number = self._number, -1
        with contextlib.suppress(OSError):
            if number >= 0 and identify(number) == self._identity:
                os.close(number)

    def _is_ours(self) -> bool:
        return self._number >= 0 and identify(self._number) == self._identity


class HeldFile(HeldDescriptor):
    """It is opened again if the program has closed it."""

    def __init__(self, path: str, flags: int, is_new: bool = False) -> None:
        # In text mode, Windows would put a carriage return before every byte that is a line feed.
        self._path, self._flags = os.path.abspath(path), flags | getattr(os, "O_BINARY", 0)
        creation = os.O_CREAT | os.O_EXCL if is_new else 0
        super().__init__(os.open(path, self._flags | creation, 0o666))

    def descriptor(self) -> int:
        if self._is_ours():
            return self._number
        if self._number >= 0:
            super().__init__(os.open(self._path, self._flags))
        return super().descriptor()


def identify(number: int) -> tuple[int, int] | None:
    """What a descriptor leads to, or None if it is closed."""
    try:
        status = os.fstat(number)
    except OSError as error:
        if error.errno != errno.EBADF:
            raise
        return None
    return status.st_dev, status.st_ino


def move_apart(low: int) -> int:
    if sys.platform == "win32":
        return low
    try:
        high = fcntl.fcntl(low, fcntl.F_DUPFD_CLOEXEC, FIRST_NUMBER)
    except OSError:  # the limit on open files is lower
        return low
    os.close(low)
    return high
