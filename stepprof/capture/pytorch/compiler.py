"""Keeps torch.compile from noticing stepprof, and watches its calls."""

import sys
from collections.abc import Callable, Iterator
from itertools import repeat
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

import torch

from stepprof.capture.core.recorder import Recorder
from stepprof.capture.patching import stand_ins
from stepprof.capture.patching import torch_internals as internals
from stepprof.capture.patching.observer import Observer
from stepprof.capture.patching.ownership import hide_frames
from stepprof.capture.patching.patches import Patches

is_compiling = torch.compiler.is_dynamo_compiling
_kept_out: set[str] = set()  # The names of the modules that an earlier recording has seen to.
_HOOKS = "enter_exit_hooks"
_CONTEXTS = ("OptimizeContext", "RunOnlyContext")


def observer_for(recorder: Recorder) -> Observer:
    """Its wrappers only forward while Dynamo reads them."""
    return Observer(recorder.fail, is_compiling)


def is_building_graph() -> bool:
    """After dynamo, a backend runs the graph on fake tensors, with anomaly detection on."""
    guards = sys.modules.get(internals.DYNAMO_GUARDS)
    return guards is not None and guards.TracingContext.try_get() is not None


def keep_out_of_dynamo() -> None:
    """Dynamo compiles each function called after a graph break, ours too, unless told not to.

    This goes to its C side because importing Dynamo takes more than a second.
    """
    for name, module in list(sys.modules.items()):
        if name.startswith("stepprof.") and name not in _kept_out:
            for code in _code_objects(module):
                _skip(code)
            _kept_out.add(name)
    if _skip not in stand_ins.on_new_code:
        stand_ins.on_new_code.append(_skip)


def _skip(code: CodeType) -> None:
    frames: Any = internals.frame_evaluation
    if hasattr(frames, "set_code_exec_strategy"):
        action = frames._FrameAction
        # What a wrapper forwards to is the program's, and must still be compiled.
        forwards = "original" in code.co_varnames + code.co_freevars
        below = action.DEFAULT if forwards else action.SKIP
        frames.set_code_exec_strategy(code, frames._FrameExecStrategy(action.SKIP, below))
    else:
        frames.skip_code(code)


def _code_objects(module: ModuleType) -> Iterator[CodeType]:
    """They include the methods that `NamedTuple` and `dataclass` generate, which have no file."""
    values = list(vars(module).values())
    classes = [v for v in values if isinstance(v, type) and v.__module__ == module.__name__]
    members = [member for each in classes for member in vars(each).values()]
    codes = [code for code in _codes_of(values) if code.co_filename == module.__file__]
    codes += [c for c in _codes_of(members) if c.co_filename in (module.__file__, "<string>")]
    while codes:
        code = codes.pop()
        codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
        yield code


def _codes_of(values: list[Any]) -> list[CodeType]:
    values = [getattr(each, "fget", each) for each in values if not isinstance(each, ModuleType)]
    values = [getattr(each, "__wrapped__", each) for each in values]
    return [each.__code__ for each in values if isinstance(each, FunctionType)]


def watch_compiled_calls(
    frames: ModuleType,
    patches: Patches,
    observer: Observer,
    on_call: Callable[[FrameType], None],
    on_return: Callable[[FrameType], None] | None = None,
) -> None:
    """`frames` is Dynamo's `eval_frame`. Both listeners get the frame that made the call.

    The wrapper that `torch.compile` returns reads its context's list of hooks in every call, on
    every supported PyTorch. A property on the context's class hears that read. So it also covers
    functions that were compiled earlier, and leaves nothing behind in them. The wrapper of
    `torch.compiler.disable`, which optimizers go through, has another class and pays nothing.
    """

    def leave() -> None:
        try:
            try:
                wrapper = sys._getframe(1)
                if on_return is not None:
                    on_return(wrapper.f_back or wrapper)
            except BaseException as error:
                observer.on_error(error)
        except BaseException as error:
            hide_frames(error)
            raise

    # Each hook returns what to call afterwards. Ours is the last, and runs no Python on the way
    # in, so an interruption inside our code never keeps Dynamo from restoring its settings.
    enter = repeat(leave).__next__

    def read(context: Any) -> Any:
        hooks = vars(context)[_HOOKS]
        try:
            try:
                # Only the wrapper closes over the function. A constructor needs the list itself.
                wrapper = sys._getframe(1)
                if "fn" in wrapper.f_code.co_freevars:
                    on_call(wrapper.f_back or wrapper)
                    return [*hooks, enter]
            except BaseException as error:
                observer.on_error(error)
        except BaseException as error:
            hide_frames(error)
            raise
        return hooks

    def write(context: Any, hooks: Any) -> None:
        vars(context)[_HOOKS] = hooks

    for name in _CONTEXTS:
        if hasattr(frames, name):
            patches.set(getattr(frames, name), _HOOKS, property(read, write))
