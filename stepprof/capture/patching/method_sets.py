"""Replaces methods of classes in such a way that they can step aside for a compiler."""

from collections.abc import Callable
from typing import Any

from stepprof.capture.patching.patches import Patches
from stepprof.capture.patching.stand_ins import ComparisonStandIn, MethodStandIn

_COMPARISONS = ("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__")


class MethodSet:
    """Methods that are put in place, and taken away, together."""

    def __init__(self) -> None:
        self.is_applied = False
        self._methods: list[tuple[type, str, Any]] = []
        self._applied = Patches()

    def add(self, owner: type, name: str, make_wrapper: Callable[[Any], Any]) -> None:
        original = getattr(owner, name)
        stand_in: Any = MethodStandIn(original, make_wrapper(original))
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
