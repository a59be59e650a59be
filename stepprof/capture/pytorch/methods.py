"""Replaces methods of PyTorch's classes without Dynamo noticing."""

from collections.abc import Callable
from types import CodeType, ModuleType
from typing import Any

from stepprof.capture.importlib_bootstrap_style import RAISED, Arguments, Keywords, Observer
from stepprof.capture.imports import ImportWatcher
from stepprof.capture.patches import Patches
from stepprof.capture.stand_ins import ComparisonStandIn, MethodStandIn

_COMPARISONS = ("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__")


class MethodSet:
    """Methods that are put in place, and taken away, together."""

    def __init__(self) -> None:
        self.is_applied = False
        self._methods: list[tuple[type, str, Any]] = []
        self._applied = Patches()

    def add(
        self,
        owner: type,
        name: str,
        make_wrapper: Callable[[Any], Any],
        kind: type[MethodStandIn] = MethodStandIn,
    ) -> None:
        original = getattr(owner, name)
        stand_in: Any = kind(original, make_wrapper(original))
        if name in _COMPARISONS:
            stand_in = ComparisonStandIn(stand_in)
        self.add_stand_in(owner, name, stand_in)

    def add_stand_in(self, owner: type, name: str, stand_in: Any) -> None:
        self._methods.append((owner, name, stand_in))

    def apply(self) -> None:
        self.is_applied = True
        for owner, name, stand_in in self._methods:
            is_in_place = vars(owner).get(name) is stand_in
            # If it is not the original either, the program has replaced it.
            if not is_in_place and getattr(owner, name) is stand_in.__wrapped__:
                self._applied.set(owner, name, stand_in)

    def lift(self) -> None:
        self.is_applied = False
        self._applied.undo()

    def step_aside(self) -> Callable[[], None] | None:
        """Returns how to come back."""
        was_applied = self.is_applied
        self.lift()
        return self.apply if was_applied else None

    def discard(self) -> None:
        self.lift()
        self._methods.clear()


class Compilations:
    """Dynamo reads classes' dictionaries, so whatever stands there must leave while it compiles."""

    def __init__(self, patches: Patches, watcher: ImportWatcher, observer: Observer) -> None:
        # Each steps aside, and returns how to come back.
        self.on_start: list[Callable[[], Callable[[], None] | None]] = []
        self.on_result: list[Callable[[CodeType, Any], None]] = []  # It gets what was compiled too.
        around = observer.around(self._start, self._end)
        watcher.watch("torch._dynamo.variables.tensor", _hide_from_copy)
        watcher.watch(
            "torch._dynamo.convert_frame", lambda module: patches.wrap(module, "_compile", around)
        )

    def _start(self, args: Arguments, _: Keywords) -> tuple[CodeType, list[Any]]:
        return args[0], [step_aside() for step_aside in self.on_start]

    def _end(self, state: tuple[CodeType, list[Any]], result: object) -> None:
        code, come_backs = state
        for come_back in filter(None, come_backs):
            come_back()
        for listener in self.on_result if result is not RAISED else ():
            listener(code, result)


def _hide_from_copy(variables: ModuleType) -> None:
    """Dynamo copies the tensor class's dictionary when it is imported."""
    methods = getattr(variables, "all_tensor_attrs", {})
    for name, method in list(methods.items()):
        if issubclass(type(method), MethodStandIn | ComparisonStandIn):
            methods[name] = method.__wrapped__
