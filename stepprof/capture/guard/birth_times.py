"""When a file was made. Python has no call for that on Linux."""

import ctypes
import os
import struct
import sys

AT_FDCWD, AT_SYMLINK_NOFOLLOW = -100, 0x100
STATX_BTIME, STATX_SIZE, BTIME_OFFSET = 0x800, 256, 80

_statx = getattr(ctypes.CDLL(None), "statx", None) if sys.platform == "linux" else None


def birth_time(path: str) -> float | None:
    """Of a link itself. None if there is no such file, or its file system does not say."""
    if _statx is None:
        try:
            return getattr(os.lstat(path), "st_birthtime", None)
        except OSError:
            return None
    result = ctypes.create_string_buffer(STATX_SIZE)
    if _statx(AT_FDCWD, os.fsencode(path), AT_SYMLINK_NOFOLLOW, STATX_BTIME, result) != 0:
        return None
    (known,) = struct.unpack_from("I", result)
    seconds, nanoseconds = struct.unpack_from("qI", result, BTIME_OFFSET)
    return seconds + nanoseconds / 1e9 if known & STATX_BTIME else None
