"""Puts a wrapper in a function's place, under every name that a module has given to it."""

import gc
import sys
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

from stepprof.capture.patching.ownership import hide_frames
from stepprof.capture.patching.stand_ins import StandIn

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


def replace_everywhere(handlers: Mapping[Any, Handler]) -> None:
    """It also reaches the names that `from os import remove` has bound.

    It cannot be undone. That would need a reference to each module, which changes the order in
    which Python frees their objects at exit.
    """
    wrappers = {id(original): stand_in(original, each) for original, each in handlers.items()}
    for module_name, module in list(sys.modules.items()):
        if issubclass(type(module), ModuleType) and module_name not in _HOMES:
            # Any ordinary lookup would make a lazy module load.
            names = object.__getattribute__(module, "__dict__")
            names.update(_replacements(names, wrappers))
    # A library may keep one in a table, as NumPy does with `open`.
    for table in filter(_is_plain_table, gc.get_referrers(*handlers)):
        table.update(_replacements(table, wrappers))
    # The `pathlib` of Python 3.10 keeps its functions in a class.
    if accessor := getattr(sys.modules.get("pathlib"), "_NormalAccessor", None):
        for name, wrapper in _replacements(vars(accessor), wrappers).items():
            setattr(accessor, name, wrapper)


def _is_plain_table(referrer: object) -> bool:
    """Not the dictionary of a module, and not that of a class, whose cache would go stale."""
    return type(referrer) is dict and "__name__" not in referrer and "__module__" not in referrer


def _replacements(names: Mapping[str, Any], wrappers: Mapping[int, StandIn]) -> dict[str, StandIn]:
    return {name: wrappers[id(each)] for name, each in list(names.items()) if id(each) in wrappers}
