"""Replaces methods so that only calls on an instance notice."""

import functools
from collections.abc import Callable
from types import MethodType, ModuleType
from typing import Any

from stepprof.capture.imports import ImportWatcher
from stepprof.capture.patches import Patches, hide_frame


class _Method:
    """`torch.Tensor.to` stays the original, which subclasses and modes know by identity."""

    def __init__(self, original: Any, wrapper: Any) -> None:
        self.replaced, self._wrapper = original, functools.wraps(original)(wrapper)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self.replaced if instance is None else MethodType(self._wrapper, instance)


class QuietMethods:
    """Dynamo reads classes' dictionaries, so the methods are put back while it compiles."""

    def __init__(self, patches: Patches, watcher: ImportWatcher) -> None:
        self._methods: list[tuple[type, str, _Method]] = []
        self._applied = Patches()
        patches.on_undo(self._applied.undo)
        patches.on_undo(self._methods.clear)
        watcher.watch("torch._dynamo.variables.tensor", _hide_from_copy)
        watcher.watch(
            "torch._dynamo.convert_frame",
            lambda module: patches.wrap(module, "_compile", self._wrap_compile),
        )

    def wrap(self, owner: type, name: str, make_wrapper: Callable[[Any], Any]) -> None:
        method = getattr(owner, name)
        self._methods.append((owner, name, _Method(method, make_wrapper(method))))
        self._applied.set(*self._methods[-1])

    def _wrap_compile(self, original: Any) -> Any:
        def compile_frame(*args: Any, **kwargs: Any) -> Any:
            lifted = [each for each in self._methods if vars(each[0]).get(each[1]) is each[2]]
            self._applied.undo()
            try:
                return original(*args, **kwargs)
            except BaseException as error:
                hide_frame(error)
                raise
            finally:
                for each in lifted if self._methods else ():
                    self._applied.set(*each)

        return compile_frame


def _hide_from_copy(variables: ModuleType) -> None:
    """Dynamo copies the tensor class's dictionary when it is imported."""
    methods = getattr(variables, "all_tensor_attrs", {})
    methods.update({name: each.replaced for name, each in methods.items() if type(each) is _Method})
