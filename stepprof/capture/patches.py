"""Replaces attributes, and puts them all back."""

import functools
from collections.abc import Callable
from typing import Any

_INHERITED = object()


class Patches:
    def __init__(self) -> None:
        self._undo: list[Callable[[], object]] = []

    def wrap(self, owner: Any, name: str, make_wrapper: Callable[[Any], Any]) -> None:
        original = getattr(owner, name, None)
        if original is not None:
            self.set(owner, name, functools.wraps(original)(make_wrapper(original)))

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

        setattr(owner, name, value)
        self._undo.append(restore)

    def on_undo(self, action: Callable[[], object]) -> None:
        self._undo.append(action)

    def undo(self) -> None:
        while self._undo:
            self._undo.pop()()


def hide_frame(error: BaseException) -> None:
    """Keep the calling wrapper out of the user's traceback. Follow it with a bare `raise`."""
    if error.__traceback__ is not None and error.__traceback__.tb_next is not None:
        error.__traceback__ = error.__traceback__.tb_next
