"""Skips the calls that would delete an old file, move it away or put another in its place."""

import contextlib
import os
from typing import Any

from stepprof.capture.guard.holds import Holds
from stepprof.capture.guard.old_files import OldFiles, locate
from stepprof.capture.guard.rebinding import Handler


class Removals:
    def __init__(self, old: OldFiles, holds: Holds) -> None:
        self._old, self._holds = old, holds

    def displacing_handlers(self) -> dict[str, Handler]:
        """By their names in `os`. Until the guard is armed, they note which old names are freed."""
        return {
            "remove": self._remove,
            "unlink": self._remove,
            "rename": self._rename,
            "replace": self._rename,
        }

    def other_handlers(self) -> dict[Any, Handler]:
        return {
            os.rmdir: self._remove,
            os.mkdir: self._make_folder,
            os.symlink: self._link,
            os.link: self._link,
        }

    def hold_removal(self, path: str) -> bool:
        if path in self._holds.unmade:
            return True
        if path not in self._old and not self._keeps_old_files(path):
            return False
        self._holds.add("deleting", path)
        self._holds.gone.add(path)
        return True

    def hold_renaming(self, source: str, target: str) -> bool:
        holds = self._holds
        if source not in holds.unmade and not os.path.lexists(source):
            return False  # It fails by itself.
        if source in self._old:
            holds.add("moving", source)
            holds.gone.add(source)
        elif target in self._old or holds.is_in_gone_folder(target):
            holds.add("replacing", target)
        elif source not in holds.unmade:
            if not os.path.lexists(target):
                self._old.note_made(target)
            return False
        if not os.path.lexists(target):
            holds.unmade.add(target)
        return True

    def _keeps_old_files(self, folder: str) -> bool:
        """A folder of the run's own cannot go while an old file that was moved there stays."""
        inside = folder + os.sep
        return os.path.isdir(folder) and any(p.startswith(inside) for p in list(self._holds.gone))

    def _remove(self, original: Any, path: Any, *, dir_fd: int | None = None) -> None:
        located = locate(path, dir_fd)
        if not self._holds.is_armed:
            self._old.note_displaced(located)
        elif self.hold_removal(located):
            return
        original(path, dir_fd=dir_fd)

    def _rename(self, original: Any, src: Any, dst: Any, **folders: int | None) -> None:
        source = locate(src, folders.get("src_dir_fd"))
        target = locate(dst, folders.get("dst_dir_fd"))
        if not self._holds.is_armed:
            self._old.note_displaced(source)
            self._old.note_displaced(target)
        elif self.hold_renaming(source, target):
            if source not in self._old:
                self._discard(source)
            return
        original(src, dst, **folders)

    def _discard(self, path: str) -> None:
        """The program expects its temporary copy to be gone. These calls are guarded too."""
        with contextlib.suppress(OSError):
            if os.path.islink(path) or not os.path.isdir(path):
                os.unlink(path)
                return
            for name in os.listdir(path):
                self._discard(os.path.join(path, name))
            os.rmdir(path)

    def _make_folder(
        self, original: Any, path: Any, mode: int = 0o777, *, dir_fd: int | None = None
    ) -> None:
        located = locate(path, dir_fd)
        if not self._is_made_in_pretence(located):
            original(path, mode, dir_fd=dir_fd)
            self._old.note_made(located)

    def _link(self, original: Any, src: Any, dst: Any, *args: Any, **kwargs: Any) -> None:
        located = locate(dst, kwargs.get("dir_fd", kwargs.get("dst_dir_fd")))
        if not self._is_made_in_pretence(located):
            original(src, dst, *args, **kwargs)

    def _is_made_in_pretence(self, path: str) -> bool:
        if path in self._holds.gone:
            return True
        if self._holds.is_in_gone_folder(path):
            self._holds.unmade.add(path)
            return True
        return False
