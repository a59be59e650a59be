"""Keeps a file that quotes others from being more readable than they are."""

import os
import stat
import sys
from collections.abc import Iterable, Iterator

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
    except (OSError, ValueError):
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
        except OSError:
            pass
        else:
            yield path, status
        path = folder


def _has_access_list(path: str) -> bool:
    """With one, the group's bits stand for whoever the list names."""
    try:
        return bool(os.getxattr(path, "system.posix_acl_access"))
    except (OSError, AttributeError):  # Only Linux has the function.
        return False
