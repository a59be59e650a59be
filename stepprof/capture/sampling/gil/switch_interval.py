"""Keeps the program's switch interval, which the sampler overwrites for a moment at each sample."""

import sys
from collections.abc import Callable
from typing import Any

from stepprof.capture.patching.ownership import hide_frames
from stepprof.capture.patching.patches import Patches
from stepprof.capture.sampling.gil.gil_fields import GilFields, Unavailable

_MAX_US = 2.0**63


class SwitchInterval:
    def __init__(self) -> None:
        self.microseconds = 5000  # what the program has asked for
        self.is_borrowed = False  # the interpreter's own value may be ours at any moment
        self._set: Callable[[float], None] | None = None

    def watch(self, patches: Patches) -> None:
        self.microseconds = round(sys.getswitchinterval() * 1e6)
        if _is_reached_only_through_sys():
            patches.on_undo(self._forget_setter)
            patches.wrap(sys, "getswitchinterval", self._wrap_getter)
            patches.wrap(sys, "setswitchinterval", self._wrap_setter)

    def find_fields(self) -> GilFields:
        if self._set is None:
            raise Unavailable("the program has its own reference to the switch interval functions")
        return GilFields(self.microseconds, self._set)

    def _forget_setter(self) -> None:
        self._set = None  # a later session would take this reference for the program's

    def _wrap_getter(self, original: Callable[..., float]) -> Callable[..., float]:
        def getswitchinterval(*args: Any, **kwargs: Any) -> float:
            was_borrowed = self.is_borrowed
            try:
                seconds = original(*args, **kwargs)
            except BaseException as error:
                hide_frames(error)
                raise
            return 1e-6 * self.microseconds if was_borrowed or self.is_borrowed else seconds

        return getswitchinterval

    def _wrap_setter(self, original: Callable[..., None]) -> Callable[..., None]:
        self._set = original

        def setswitchinterval(*args: Any, **kwargs: Any) -> None:
            try:
                original(*args, **kwargs)
                self.microseconds = int(min(_MAX_US, 1e6 * float(args[0])))
                original(*args)  # a sample between the two lines above put the old value back
            except BaseException as error:
                hide_frames(error)
                raise

        return setswitchinterval


def _is_reached_only_through_sys() -> bool:
    """After an earlier `from sys import setswitchinterval`, a call would pass by our wrapper.

    Such a name shows as one more reference than an obscure function of the same module has.
    """
    if not hasattr(sys, "getrefcount"):
        return False
    names = "getswitchinterval", "setswitchinterval", "_debugmallocstats"
    return len({sys.getrefcount(getattr(sys, name, None)) for name in names}) == 1
