"""Opens files that stay open inside someone else's process."""

import os
import sys

if sys.platform != "win32":
    import fcntl

FIRST_NUMBER = 512


def open_apart(path: str, flags: int) -> int:
    """A descriptor far above the program's own.

    A program may close every descriptor and then open files, which get the lowest numbers. With
    one of those we would write into its file, and close it.
    """
    # In text mode, Windows would put a carriage return before every byte that is a line feed.
    return move_apart(os.open(path, flags | getattr(os, "O_BINARY", 0), 0o666))


def move_apart(low: int) -> int:
    if sys.platform == "win32":
        return low
    try:
        high = fcntl.fcntl(low, fcntl.F_DUPFD_CLOEXEC, FIRST_NUMBER)
    except OSError:  # the limit on open files is lower
        return low
    os.close(low)
    return high
