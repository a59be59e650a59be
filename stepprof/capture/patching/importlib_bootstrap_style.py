"""The one wrapper that stands between the program and each call that stepprof observes.

The file's name matters. `warnings` and `logging` skip the frames of any file whose path holds
both "importlib" and "_bootstrap", so a `stacklevel` counts as it does without stepprof. On Python
3.10 only `warnings` does. Other code gets this wrapper from `observer.py`.
"""

import sys
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

from stepprof.capture.patching.ownership import hide_frames
from stepprof.capture.patching.stand_ins import call_from

RAISED = object()  # The result of a call that raised.


def observe(
    before: Callable[[Any, Any], Any],
    after: Callable[[Any, Any], object] | None,
    on_error: Callable[[BaseException], None],
    is_compiling: Callable[[], bool],
    original: Any,
) -> Any:
    is_python = isinstance(original, FunctionType | MethodType)

    def observed(*args: Any, **kwargs: Any) -> Any:
        if is_compiling():
            return original(*args, **kwargs)
        state, result = None, RAISED
        try:
            try:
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
