"""Stands where a module's call is looked up, and gives the wrapper only to calls that need it.

An inner module gets the original method, so no frame of ours stays on the stack for it. A lookup
on the class gets the original too, which is what the guards of compiled code check.
"""

import sys
from collections.abc import Callable
from types import CodeType, MethodType
from typing import Any

from stepprof.capture.recorder import Recorder

# A timed step wraps inner modules too. Those that are nested deeper count as part of their caller.
MAX_NESTED_WRAPPERS = 64


class ModuleCalls:
    """What the stand-ins share. `entry` is the framework's function that makes the lookup."""

    def __init__(
        self, recorder: Recorder, is_compiling: Callable[[], bool], entry: CodeType | None
    ) -> None:
        self.recorder, self.is_compiling, self.entry = recorder, is_compiling, entry
        self.nested_wrappers = 0
        recorder.on_recovery.append(self._forget_wrappers)

    def needs_wrapper(self) -> bool:
        """Call it straight from `__get__`. Any other code that asks may keep what it gets."""
        if self.is_compiling():
            return False
        if self.entry is not None and sys._getframe(2).f_code is not self.entry:
            return False
        recorder = self.recorder
        is_outermost = not recorder.busy and recorder.on_thread()
        return is_outermost or self.nested_wrappers < MAX_NESTED_WRAPPERS

    def _forget_wrappers(self) -> None:
        self.nested_wrappers = 0


class CallStandIn:
    __slots__ = ("__wrapped__", "_calls", "_recorder", "_wrapper")

    def __init__(self, calls: ModuleCalls, original: Any, wrapper: Any) -> None:
        self._calls, self._recorder = calls, calls.recorder
        self.__wrapped__, self._wrapper = original, wrapper

    def __get__(self, module: Any, owner: Any = None) -> Any:
        if module is None:
            return self.__wrapped__
        is_plain = self._recorder.shut or not self._calls.needs_wrapper()
        return MethodType(self.__wrapped__ if is_plain else self._wrapper, module)
