"""Lets a wrapper pass for the function that it wraps, and for the line that called it."""

import functools
import operator
import sys
from collections.abc import Callable
from types import CodeType, FrameType, FunctionType, MethodType
from typing import Any

from stepprof.capture.patching.ownership import STAND_IN_NAME

Call = Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]

# It must stay on one line, which becomes the caller's.
_call: Call = lambda original, args, kwargs: original(*args, **kwargs)  # noqa: E731

# Since Python 3.12 a tool can watch lines through `sys.monitoring`. These are its numbers, but for
# those of a profiler and an optimizer.
_LINE_TOOLS = (0, 1, 3, 4)

# Each is told of every new code object, so that a compiler can be kept away from it.
on_new_code: list[Callable[[CodeType], None]] = []


def call_from(frame: FrameType | None) -> Call:
    """A function that makes a call as if from `frame`.

    A warning raised in C is charged to the innermost Python frame, which decides its file, its
    line and the filters that apply. A debugger or a line counter would see that line run twice,
    so under one of those the frame stays our own.
    """
    if frame is None or sys.gettrace() is not None:
        return _call
    if sys.version_info >= (3, 12) and any(map(sys.monitoring.get_tool, _LINE_TOOLS)):
        return _call
    return FunctionType(_code_at(frame.f_code.co_filename, frame.f_lineno), frame.f_globals)


@functools.lru_cache(maxsize=4096)
def _code_at(file: str, line: int | None) -> CodeType:
    code = _call.__code__.replace(co_filename=file, co_firstlineno=line or 1, co_name=STAND_IN_NAME)
    for listener in on_new_code:
        listener(code)
    return code


class StandIn:
    """Calls `wrapper`, but compares, hashes, prints and pickles as `original` does."""

    __slots__ = ("__wrapped__", "_wrapper")

    # A property in place of a method puts no further frame on the stack.
    __call__: Any = property(operator.attrgetter("_wrapper"))

    def __init__(self, original: Any, wrapper: Any) -> None:
        self.__wrapped__, self._wrapper = original, wrapper

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __eq__(self, other: object) -> bool:
        return other is self or bool(other == self.__wrapped__)

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, ((self.__wrapped__,), 0)


class MethodStandIn(StandIn):
    """Only instances get the wrapper. `Tensor.to` stays the original, known by its identity."""

    __slots__ = ()

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self.__wrapped__ if instance is None else MethodType(self, instance)


class ComparisonStandIn(property):
    """A lookup of `==` or `<` that raises is taken for "not implemented", and so gives False.

    A signal handler can raise in any Python code, so this one binds without running any. The
    price is that on the class it only equals the original, and is not the same object.
    """

    __call__: Any = property(operator.attrgetter("__wrapped__"))

    def __init__(self, stand_in: StandIn) -> None:
        super().__init__(functools.partial(MethodType, stand_in))
        self.__wrapped__ = stand_in.__wrapped__

    __eq__, __hash__, __reduce__ = StandIn.__eq__, StandIn.__hash__, StandIn.__reduce__


class SwitchableMethod(functools.partial[Any]):
    """A method whose lookup can be handed back to the original for a while, at no cost.

    Taking a stand-in off its class would do that too, but it empties Python's caches for the class
    and all its subclasses. Here a lookup calls whichever function the `partial` holds.
    """

    __wrapped__: Any
    __get__: Any = functools.partial.__call__
    __call__: Any = property(operator.attrgetter("__wrapped__"))
    __eq__, __hash__ = StandIn.__eq__, StandIn.__hash__
    __repr__, __reduce__ = StandIn.__repr__, StandIn.__reduce__

    def look_up_with(self, look_up: Callable[[Any, Any], Any]) -> None:
        """`look_up` gets the instance and the class, as `__get__` does."""
        self.__setstate__((look_up, (), None, vars(self)))  # type: ignore[attr-defined]


METHOD_STAND_INS = MethodStandIn, ComparisonStandIn, SwitchableMethod
