"""Steps that the user marks, in place of the ones that stepprof would find."""

import sys
from collections.abc import Iterable, Iterator
from time import perf_counter
from types import FrameType
from typing import Any, TypeVar

from stepprof.capture.core.events import notify
from stepprof.capture.core.instrument import Core
from stepprof.capture.core.live_calls import class_names
from stepprof.capture.patching import profile_hook
from stepprof.capture.patching.observer import RAISED, Observer
from stepprof.capture.spans.fetches import Fetch, Fetches
from stepprof.steps.calls import BOUNDARY, ITER, LEAVE, MARK, NEXT
from stepprof.steps.loop_rule import names_a_line
from stepprof.steps.marks import PHASE_NAMES, describe_step_on, dotted, is_class_named

T = TypeVar("T")
ITEMS = "items of prof.steps()"


class Marker:
    def __init__(self, core: Core) -> None:
        self._core, self._recorder, self._fetches = core, core.recorder, Fetches(core)
        self._observer = Observer(core.recorder.fail)
        self._entered = perf_counter()  # A first step that calls no model began here.
        self._iterating = False
        self._watch: profile_hook.Listener | None = None

    def enter_block(self) -> None:
        self._entered = perf_counter()

    def step(self) -> None:
        if not self._iterating:
            self._mark(BOUNDARY, "calls of prof.step()", self._entered)

    def steps(self, iterable: Iterable[T]) -> Iterator[T]:
        iterator: Iterator[T] | None = None

        def take() -> T:
            nonlocal iterator
            iterator = iter(iterable) if iterator is None else iterator
            return next(iterator)

        def enter(*_: object) -> Fetch | None:
            recorder = self._recorder
            if iterator is None:
                recorder.follow_thread()
            role = ITER if iterator is None else NEXT
            return self._fetches.enter(recorder.adapter, 0, role, will_open=lambda: True)

        def leave(fetch: Fetch, result: object) -> None:
            self._fetches.leave(fetch, result is not RAISED, ITEMS)

        timed_take = self._observer.around(enter, leave)(take)
        self._iterating = True
        try:
            while True:
                try:
                    item = timed_take()
                except StopIteration:
                    return
                yield item
        finally:
            self._iterating = False
            self._mark(LEAVE)

    def step_on(self, name: str) -> None:
        """The finder knows phases, optimizers and loops. Modules and functions need marks."""
        description = describe_step_on(name)
        if name in PHASE_NAMES or names_a_line(name):
            return
        is_named: dict[tuple[int, str], bool] = {}  # A class itself could hold a whole model.

        def on_module(kind: type) -> None:
            key = id(kind), kind.__name__
            if key not in is_named:
                is_named[key] = is_class_named(class_names(kind), name)
            if is_named[key]:
                self._stop_profiling()
                self._mark(MARK, description)

        self._core.events.before_module.append(on_module)
        self._find_function(dotted(name), description)

    def _mark(self, kind: int, description: str | None = None, value: float = 0.0) -> None:
        recorder, steps = self._recorder, self._core.steps
        if recorder.is_off:
            return
        try:
            if description not in (None, steps.finder.rule.description) or not steps.start:
                recorder.follow_thread()  # The first mark shows which thread makes the steps.
            if not recorder.on_thread() and kind != BOUNDARY:
                return
            notify(self._core.events.before_edge)
            recorder.mark(self._core.calls.at(sys._getframe(1), kind, 0, 0, description), value)
        except BaseException as error:
            recorder.fail(error)

    def _find_function(self, target: str, description: str) -> None:
        """Watch calls until the function's first, then wrap it if it has a name to wrap."""
        *qualifiers, function = target.split(".")

        def enter(*_: object) -> bool:
            self._mark(MARK, description)
            return True

        make_wrapper = self._observer.around(enter, lambda *_: self._mark(LEAVE))

        def watch(frame: FrameType, event: str, _: object) -> None:
            try:
                look_at(frame, event)
            finally:
                if profile_hook.WRITES_LOCALS_BACK:
                    frame.f_locals  # noqa: B018

        def look_at(frame: FrameType, event: str) -> None:
            code = frame.f_code
            if self._core.steps.finder.has_named_update:
                self._stop_profiling()
                return
            if event != "call" or code.co_name != function or not code.co_flags & 1:
                return  # Flag 1 tells a function from the body of a class.
            owners = _owners(frame)
            if qualifiers and not _matches(qualifiers[-1], owners, frame):
                return
            if any(each.__name__ == "Optimizer" for each in owners):  # The finder counts these.
                return
            self._mark(MARK, description)
            for owner in owners:
                holds_it = getattr(vars(owner).get(function), "__code__", None) is code
                # A module's function may have been imported by name, past any wrapper.
                if holds_it and (isinstance(owner, type) or owner.__name__ == "__main__"):
                    self._stop_profiling()
                    self._core.patches.wrap(owner, function, make_wrapper)

        if profile_hook.add(watch):
            self._watch = watch
            self._core.patches.on_undo(self._stop_profiling)
        else:
            self._core.journal.skip("--step-on with a function", profile_hook.TAKEN)

    def _stop_profiling(self) -> None:
        if self._watch is not None:
            profile_hook.remove(self._watch)


def _owners(frame: FrameType) -> list[Any]:
    """The classes and the module that the running function may be an attribute of."""
    code = frame.f_code
    first = frame.f_locals.get(code.co_varnames[0]) if code.co_argcount else None
    module = sys.modules.get(frame.f_globals.get("__name__", ""))
    return [*type(first).__mro__, *([module] if module is not None else [])]


def _matches(qualifier: str, owners: list[Any], frame: FrameType) -> bool:
    in_file = frame.f_code.co_filename.endswith((f"/{qualifier}.py", f"{qualifier}/__init__.py"))
    return in_file or any(owner.__name__.rpartition(".")[2] == qualifier for owner in owners)
