"""Keeps a file that quotes others from being more readable than they are."""

import contextlib
import errno
import os
import stat
import sys
from collections.abc import Iterable, Iterator
from typing import BinaryIO

_GROUP, _OTHERS = stat.S_IRWXG, stat.S_IRWXO


def narrow_to_readers_of(sources: Iterable[str], fd: int, path: str) -> bool:
    """Shut out of `fd`, which is open at `path`, those who cannot read all of `sources`.

    It never widens a mode, and leaves pipes and devices alone. False if the mode stays too wide.
    """
    if sys.platform == "win32":  # A mode there says nothing about who may read.
        return True
    try:
        output = os.fstat(fd)
        if not stat.S_ISREG(output.st_mode):
            return True
        barred = 0
        for source in sources:
            barred |= _barred_classes(source, path, output.st_gid)
        if not output.st_mode & barred:
            return True
        # The mode is read again, since a loader's worker may have narrowed it in the meantime.
        os.fchmod(fd, stat.S_IMODE(os.fstat(fd).st_mode) & ~barred)
        return not os.fstat(fd).st_mode & barred  # Some file systems accept a mode and ignore it.
    except OSError as error:
        _raise_if_interruption(error)
        return False


def open_narrowed(path: str, sources: Iterable[str]) -> BinaryIO:
    """As `open(path, "wb")`. A file that cannot be narrowed is refused, and keeps what it held."""

    def open_whole(name: str, flags: int) -> int:
        return os.open(name, flags & ~os.O_TRUNC, 0o666)

    file = open(path, "wb", opener=open_whole)  # noqa: SIM115
    try:
        status = os.fstat(file.fileno())
        if not (_is_standard_stream(status) or narrow_to_readers_of(sources, file.fileno(), path)):
            reason = "it cannot be made as private as the script that it quotes"
            raise PermissionError(errno.EPERM, reason, path)
        if stat.S_ISREG(status.st_mode):
            file.truncate()
    except BaseException:
        file.close()
        raise
    return file


def copy_narrowed(file: str, folder: str) -> str:
    """Returns the copy's path. `shutil.copy` sets the mode too late, and ignores the group."""
    path = os.path.join(folder, os.path.basename(file))
    with open(file, "rb") as original, open_narrowed(path, [file]) as copy:
        copy.writelines(iter(lambda: original.read(1 << 20), b""))
    return path


def _is_standard_stream(status: os.stat_result) -> bool:
    """A file that the shell has opened for all of a command's output is not ours to change."""
    for fd in (1, 2):
        with contextlib.suppress(OSError):
            if os.path.samestat(status, os.fstat(fd)):
                return True
    return False


def _barred_classes(source: str, output: str, output_group: int) -> int:
    """The bits of the output's group and of its others, if one of them cannot read `source`."""
    barred = 0
    for path, status in _way_to(source):
        is_folder = stat.S_ISDIR(status.st_mode)
        needed = stat.S_IXOTH if is_folder else stat.S_IROTH
        admits_group, admits_others = status.st_mode & needed << 3, status.st_mode & needed
        if admits_group and admits_others:
            continue
        if is_folder and os.path.realpath(output).startswith(os.path.join(path, "")):
            continue  # It guards the output just as well.
        if status.st_gid != output_group or _has_access_list(path) or _has_access_list(output):
            return _GROUP | _OTHERS
        barred |= (0 if admits_group else _GROUP) | (0 if admits_others else _OTHERS)
    return barred


def _way_to(source: str) -> Iterator[tuple[str, os.stat_result]]:
    """The file and the folders around it. A notebook's cell has a name, but no file."""
    if source.startswith("<"):
        return
    path = os.path.realpath(source)
    while (folder := os.path.dirname(path)) != path:
        try:
            status = os.stat(path)
        except OSError as error:
            _raise_if_interruption(error)
        else:
            yield path, status
        path = folder


def _has_access_list(path: str) -> bool:
    """With one, the group's bits stand for whoever the list names."""
    try:
        return hasattr(os, "getxattr") and bool(os.getxattr(path, "system.posix_acl_access"))
    except OSError as error:
        _raise_if_interruption(error)
        return False


def _raise_if_interruption(error: OSError) -> None:
    """A program may save a report on its main thread, where a signal can raise TimeoutError.

    An error of the system's own always has a number.
    """
    if error.errno is None:
        raise error
