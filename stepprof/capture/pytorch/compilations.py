"""Dynamo reads classes' dictionaries, so whatever stands there must leave while it compiles."""

from collections.abc import Callable
from types import CodeType, ModuleType
from typing import Any

from stepprof.capture.core.events import Ending, begin, end
from stepprof.capture.core.instrument import Core
from stepprof.capture.patching import torch_internals as internals
from stepprof.capture.patching.observer import RAISED, Arguments, Keywords, Observer
from stepprof.capture.patching.stand_ins import METHOD_STAND_INS


class Compilations:
    def __init__(self, core: Core, observer: Observer) -> None:
        self._on_start = core.events.compilation
        self.on_result: list[Callable[[CodeType, Any], None]] = []  # It gets what was compiled too.
        around = observer.around(self._start, self._end)
        core.imports.watch(internals.DYNAMO_TENSORS, _hide_from_copy)
        core.imports.watch(
            internals.DYNAMO_CONVERTER,
            lambda module: core.patches.wrap(module, internals.COMPILE_FRAME, around),
        )

    def _start(self, args: Arguments, _: Keywords) -> tuple[CodeType, list[Ending]]:
        return args[0], begin(self._on_start)

    def _end(self, state: tuple[CodeType, list[Ending]], result: object) -> None:
        code, come_backs = state
        end(come_backs)
        for listener in self.on_result if result is not RAISED else ():
            listener(code, result)


def _hide_from_copy(variables: ModuleType) -> None:
    """Dynamo copies the tensor class's dictionary when it is imported."""
    methods = getattr(variables, "all_tensor_attrs", {})
    for name, method in list(methods.items()):
        if issubclass(type(method), METHOD_STAND_INS):
            methods[name] = method.__wrapped__
