"""The one wrapper that stands between the program and each call that stepprof observes.

The file's name matters. `warnings` and `logging` skip the frames of any file whose path holds
both "importlib" and "_bootstrap", so a `stacklevel` counts as it does without stepprof. On Python
3.10 only `warnings` does.
"""

import sys
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any, Protocol

from stepprof.capture.ownership import hide_frames
from stepprof.capture.stand_ins import call_from

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]
Before = Callable[[Arguments, Keywords], Any]
After = Callable[[Any, Any], object]
MakeWrapper = Callable[[Any], Any]

RAISED = object()  # The result of a call that raised.


class Gate(Protocol):
    """While it is shut, a wrapper only forwards."""

    shut: bool


class _OpenGate:
    shut = False


class Observer:
    """Makes wrappers whose own faults go to `on_error` and never to the program.

    `on_error` raises again what is the program's own, such as the exception of a signal handler.
    `is_compiling` is true while a compiler reads a wrapper, which must then only forward.
    """

    def __init__(
        self,
        on_error: Callable[[BaseException], None],
        is_compiling: Callable[[], bool] = bool,
    ) -> None:
        self.on_error, self.is_compiling = on_error, is_compiling

    def around(
        self, before: Before, after: After | None = None, gate: Gate | None = None
    ) -> MakeWrapper:
        """`after(state, result)` follows the call if `before` returned a state other than None."""
        on_error, is_compiling, shared_gate = self.on_error, self.is_compiling, gate or _OpenGate()

        def make_wrapper(original: Any) -> Any:
            is_python = isinstance(original, FunctionType | MethodType)

            def observed(*args: Any, **kwargs: Any) -> Any:
                if is_compiling():
                    return original(*args, **kwargs)
                state, result = None, RAISED
                try:
                    try:
                        if not shared_gate.shut:
                            state = before(args, kwargs)
                    except BaseException as error:
                        on_error(error)
                    try:
                        if is_python:
                            result = original(*args, **kwargs)
                        else:
                            result = call_from(sys._getframe().f_back)(original, args, kwargs)
                    finally:
                        if state is not None and after is not None:
                            try:
                                after(state, result)
                            except BaseException as error:
                                on_error(error)
                except BaseException as error:
                    hide_frames(error)
                    raise
                return result

            return observed

        return make_wrapper
