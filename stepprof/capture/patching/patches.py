"""Replaces attributes, and puts them all back."""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

_INHERITED = object()


class Patches:
    def __init__(self) -> None:
        self._undo: list[Callable[[], object]] = []

    def wrap(self, owner: Any, name: str, make_wrapper: Callable[[Any], Any]) -> None:
        original = getattr(owner, name, None)
        if original is None:
            return
        wrapper = functools.wraps(original)(make_wrapper(original))
        # A function is pickled by the name that it gives, so that name must lead back to it.
        # A process without stepprof finds the original there.
        if isinstance(owner, ModuleType):
            wrapper.__module__, wrapper.__qualname__ = owner.__name__, name
        else:
            wrapper.__module__ = owner.__module__
            wrapper.__qualname__ = f"{owner.__qualname__}.{name}"
        wrapper.__name__ = name
        self.set(owner, name, wrapper)

    def set(self, owner: Any, name: str, value: Any) -> None:
        previous = vars(owner).get(name, _INHERITED)

        def restore() -> None:
            # Someone who has patched on top of ours keeps their patch; ours then only forwards.
            if vars(owner).get(name) is not value:
                return
            if previous is _INHERITED:
                delattr(owner, name)
            else:
                setattr(owner, name, previous)

        self._undo.append(restore)
        setattr(owner, name, value)

    def on_undo(self, action: Callable[[], object]) -> None:
        self._undo.append(action)

    def undo(self) -> None:
        while self._undo:
            self._undo.pop()()
