"""Gives stepprof's frames room of their own, so that a model that fits the limit still does."""

import sys
from collections.abc import Callable
from typing import Any

from stepprof.capture.patching.ownership import hide_frames, ignoring
from stepprof.capture.patching.patches import Patches
from stepprof.capture.spans.module_lookup import MAX_NESTED_WRAPPERS

# The rest is for the hooks and the op tracer, which run on top of the program's deepest frame.
EXTRA_FRAMES = MAX_NESTED_WRAPPERS + 64
_HIGHEST_LIMIT = 2**31 - 1


class RecursionRoom:
    """The program reads and sets its own limit, and the interpreter's is that much higher."""

    def __init__(self, patches: Patches) -> None:
        self._get, self._set = sys.getrecursionlimit, sys.setrecursionlimit
        self._asked = self._raised = 0
        self._is_given_back = False
        self._raise_above(self._get())
        patches.on_undo(self._give_back)
        patches.wrap(sys, "getrecursionlimit", self._wrap_getter)
        patches.wrap(sys, "setrecursionlimit", self._wrap_setter)

    def _raise_above(self, asked: int) -> None:
        if not self._is_given_back:  # The program may have kept our setter.
            self._asked, self._raised = asked, min(asked + EXTRA_FRAMES, _HIGHEST_LIMIT)
            self._set(self._raised)

    def _as_asked(self, limit: int) -> int:
        """A setter that was imported by name before we came goes past ours."""
        return self._asked if limit == self._raised else limit

    def _give_back(self) -> None:
        self._is_given_back = True
        with ignoring(RecursionError):
            self._set(self._as_asked(self._get()))
        self._raised = 0

    def _wrap_getter(self, original: Callable[[], int]) -> Callable[[], int]:
        return lambda: self._as_asked(original())

    def _wrap_setter(self, original: Callable[..., None]) -> Callable[..., None]:
        def setrecursionlimit(*args: Any, **kwargs: Any) -> None:
            try:
                original(*args, **kwargs)
                self._raise_above(self._get())
            except BaseException as error:
                hide_frames(error)
                raise

        return setrecursionlimit
