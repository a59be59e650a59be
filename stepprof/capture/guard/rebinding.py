"""Puts a wrapper in a function's place, under every name that a module has given to it."""

import sys
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

from stepprof.capture.ownership import hide_frames
from stepprof.capture.patches import Patches
from stepprof.capture.stand_ins import StandIn

Handler = Callable[..., Any]  # It is given the original, and then the call's own arguments.

# Pickle looks for the originals here.
_HOMES = ("posix", "nt", "_io")


def stand_in(original: Any, handler: Handler) -> StandIn:
    """Like a built-in function, it does not bind when a class holds it."""
    return StandIn(original, as_method(original, handler))


def as_method(original: Any, handler: Handler) -> Callable[..., Any]:
    def guarded(*args: Any, **kwargs: Any) -> Any:
        try:
            return handler(original, *args, **kwargs)
        except BaseException as error:
            hide_frames(error)
            raise

    return guarded


def replace_everywhere(patches: Patches, handlers: Mapping[Any, Handler]) -> None:
    """It also reaches the names that `from os import remove` has bound."""
    wrappers = {id(original): stand_in(original, each) for original, each in handlers.items()}
    owners: list[Any] = [
        module
        for name, module in list(sys.modules.items())
        if issubclass(type(module), ModuleType) and name not in _HOMES
    ]
    # The `pathlib` of Python 3.10 keeps its functions in a class.
    accessor = getattr(sys.modules.get("pathlib"), "_NormalAccessor", None)
    for owner in owners:
        # Any ordinary lookup would make a lazy module load.
        names = object.__getattribute__(owner, "__dict__")
        if not wrappers.keys().isdisjoint(map(id, list(names.values()))):
            _rebind(patches, owner, wrappers)
    if accessor is not None:
        _rebind(patches, accessor, wrappers)


def _rebind(patches: Patches, owner: Any, wrappers: Mapping[int, StandIn]) -> None:
    for name, value in list(vars(owner).items()):
        if id(value) in wrappers:
            patches.set(owner, name, wrappers[id(value)])
