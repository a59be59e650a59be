"""Stands where a module's call is looked up, and gives the wrapper only to calls that need it.

An inner module gets the original method, so no frame of ours stays on the stack for it. A lookup
on the class gets the original too, which is what the guards of compiled code check.
"""

import sys
from _thread import get_ident
from collections.abc import Callable
from types import CodeType, MethodType
from typing import Any

from stepprof.capture.core.recorder import Recorder

# An inspection wraps inner modules too. Those that are nested deeper count as part of their caller.
MAX_NESTED_WRAPPERS = 64


class Nesting:
    """Counts the wrappers that are running, apart from that of an ordinary outermost pass."""

    wrappers = 0

    def leave(self) -> None:
        self.wrappers -= 1


class CallStandIn:
    """`entry` is the framework's function that makes the lookup."""

    __slots__ = ("__wrapped__", "_entry", "_is_compiling", "_nesting", "_recorder", "_wrapper")

    def __init__(
        self,
        recorder: Recorder,
        nesting: Nesting,
        is_compiling: Callable[[], bool],
        entry: CodeType | None,
        original: Any,
        wrapper: Any,
    ) -> None:
        self._recorder, self._nesting = recorder, nesting
        self._is_compiling, self._entry = is_compiling, entry
        self.__wrapped__, self._wrapper = original, wrapper

    def __get__(self, module: Any, owner: Any = None) -> Any:
        if module is None:
            return self.__wrapped__
        recorder = self._recorder
        if (
            recorder.skip_inner_modules
            or self._is_compiling()
            # Any other code that asks may keep what it gets.
            or (self._entry is not None and sys._getframe(1).f_code is not self._entry)
            or (
                self._nesting.wrappers >= MAX_NESTED_WRAPPERS
                and (recorder.is_busy or get_ident() != recorder.thread)
            )
        ):
            return MethodType(self.__wrapped__, module)
        return MethodType(self._wrapper, module)
