"""Sees the updates of an optimizer that runs inside `torch.compile`, and compiles nothing again.

Dynamo leaves two marks that it has no guard on, in code compiled earlier or later. Where the graph
breaks inside the optimizer, it enters a `nullcontext` in place of the profiler's range. Where the
whole update is in one graph, it keeps that graph as a global of the compiled function's module.

The parameters' version counters would not do: fused kernels, updates through `.data` and older
versions of Inductor leave them as they are.
"""

import contextlib
import sys
import weakref
from threading import get_ident
from types import CodeType, FrameType
from typing import Any

from stepprof.capture.core.adapter import Adapter
from stepprof.capture.core.instrument import Core
from stepprof.capture.core.recorder import NOT_ENTERED
from stepprof.capture.patching import torch_internals as internals
from stepprof.capture.patching.method_sets import MethodSet
from stepprof.capture.patching.observer import Observer
from stepprof.capture.patching.ownership import ignoring
from stepprof.capture.pytorch.compilations import Compilations
from stepprof.capture.pytorch.updates import optimizer_classes_in_use, optimizer_identity
from stepprof.steps.calls import UPDATE

_INLINED_OPTIMIZERS = "__import_torch_dot_optim_dot_optimizer"  # Dynamo adds this global.
_READ_BY_EVERY_UPDATE = "_global_optimizer_pre_hooks"
_GRAPH_PREFIX = "__compiled_fn"
_UNKNOWN_OPTIMIZER = 1


class CompiledUpdates:
    """It is told when each compiled call starts and returns, and tells the recorder."""

    def __init__(
        self, core: Core, adapter: Adapter, observer: Observer, compilations: Compilations
    ) -> None:
        self._recorder, self._adapter = core.recorder, adapter
        self._wrap = observer.around(self._note_update)
        # Only the globals hold a wrapper, so Dynamo can still free a graph that it has dropped.
        self._wrappers: weakref.WeakSet[Any] = weakref.WeakSet()
        self._has_searched = False
        # The owner and the class of the last update in each thread's running compiled call.
        self._updates: dict[int, tuple[int, type | None]] = {}
        self._contexts = MethodSet()
        self._contexts.add(contextlib.nullcontext, "__enter__", observer.around(self._note_context))
        core.patches.on_undo(self._unwrap)
        core.events.compilation.append(self._contexts.step_aside)
        compilations.on_result.append(self._note_compilation)

    def on_call(self) -> None:
        if not self._has_searched:  # A program that compiles nothing pays nothing.
            self._has_searched = True
            self._search_earlier_code()
        self._recorder.note_compiled_call(self._adapter)

    def on_return(self, caller: FrameType) -> None:
        update = self._updates.pop(get_ident(), None)
        if update is not None:
            token = self._recorder.enter(self._adapter, caller, UPDATE, update[0], 0, update[1])
            if token is not NOT_ENTERED:
                self._recorder.leave(token)

    def _note_compilation(self, code: CodeType, result: Any) -> None:
        self._wrap_if_update(code, getattr(result, "guarded_code", result))

    def _search_earlier_code(self) -> None:
        frames: Any = sys.modules.get(internals.DYNAMO_FRAMES)
        converter: Any = sys.modules.get(internals.DYNAMO_CONVERTER)
        with ignoring(AttributeError):
            for code in filter(None, [each() for each in converter.input_codes.seen]):
                for entry in getattr(frames, internals.CACHE_ENTRIES)(code):
                    self._wrap_if_update(code, entry)

    def _wrap_if_update(self, code: CodeType, compiled: Any) -> None:
        """`compiled` has what Dynamo made of `code`, and its guards."""
        guards = getattr(compiled, "guard_manager", None) or getattr(compiled, "check_fn", None)
        scope = (getattr(guards, "global_scope", None) or {}).get("G")
        if scope is None or self._recorder.is_off:
            return
        is_step = _is_wrapper_of_step(code, scope)
        if is_step:
            self._contexts.apply()
        # Every update reads the hooks. Listing a large model's guards takes long, so it comes last.
        may_hold_update = is_step or _INLINED_OPTIMIZERS in scope
        if not (may_hold_update and _READ_BY_EVERY_UPDATE in str(guards)):
            return
        for name in compiled.code.co_names:
            original = scope.get(name) if name.startswith(_GRAPH_PREFIX) else None
            if callable(original) and original not in self._wrappers:
                wrapper = scope[name] = self._wrap(original)
                wrapper.replaces = scope, name, original
                self._wrappers.add(wrapper)

    def _unwrap(self) -> None:
        self._contexts.discard()
        for wrapper in list(self._wrappers):
            scope, name, original = wrapper.replaces
            if scope.get(name) is wrapper:
                scope[name] = original

    def _note_context(self, *_: object) -> None:
        caller = sys._getframe(2)
        if _is_wrapper_of_step(caller.f_code, caller.f_globals):
            self._note_update()

    def _note_update(self, *_: object) -> None:
        if not (
            self._recorder.is_updating or self._recorder.is_off
        ):  # Else it has been seen already.
            self._updates[get_ident()] = _running_optimizer()


def _is_wrapper_of_step(code: CodeType, scope: dict[str, Any]) -> bool:
    return code.co_name == "wrapper" and scope.get("__name__") == internals.OPTIMIZER_MODULE


def _running_optimizer() -> tuple[int, type | None]:
    """An update that is all in one graph has no frame that would tell whose it is."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if _is_wrapper_of_step(frame.f_code, frame.f_globals):
            variables = frame.f_locals
            optimizer = variables.get("self") or next(iter(variables.get("args", ())), None)
            if optimizer is not None:
                return optimizer_identity(optimizer), type(optimizer)
        frame = frame.f_back
    classes = optimizer_classes_in_use()
    return _UNKNOWN_OPTIMIZER, classes[0] if len(classes) == 1 else None
