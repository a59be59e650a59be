"""Steps that the user marks, in place of the ones that stepprof would find."""

import sys
from collections.abc import Iterable, Iterator
from time import perf_counter
from types import FrameType
from typing import Any, TypeVar

from stepprof.capture import profile_hook
from stepprof.capture.fetches import Fetches
from stepprof.capture.finders.marks import (
    CALLED_MODEL,
    IDLE,
    LEARNED,
    MarkFinder,
    PhaseFinder,
    StepCallFinder,
)
from stepprof.capture.importlib_bootstrap_style import Observer
from stepprof.capture.patches import Patches
from stepprof.capture.recorder import Recorder
from stepprof.capture.step_log import PHASE_NAMES

T = TypeVar("T")


class Marker:
    def __init__(self, recorder: Recorder, patches: Patches) -> None:
        self._recorder, self._patches = recorder, patches
        self.entered = perf_counter()  # where a first step that calls no model began
        self._fetches = Fetches(recorder, marked=True)
        self._iterating = False
        self._watch: profile_hook.Listener | None = None

    def step(self, description: str = "calls of prof.step()") -> None:
        recorder, log = self._recorder, self._recorder.log
        if recorder.off or self._iterating:
            return
        try:
            now = self._now()
            if not isinstance(recorder.finder, StepCallFinder):
                found = recorder.finder
                activity = LEARNED if found.training else CALLED_MODEL if found.complete else IDLE
                self._take_over(StepCallFinder(log, description, activity))
                if log.start is None:
                    recorder.cut(self.entered, exactly=True)
                log.join(log.first_start(), now)
            assert isinstance(recorder.finder, StepCallFinder)
            recorder.finder.mark(recorder.sites.at(sys._getframe()), now)
            recorder.cut(now, exactly=True)
        except BaseException as error:
            recorder.fail(error)

    def steps(self, iterable: Iterable[T]) -> Iterator[T]:
        recorder = self._recorder
        if not recorder.off and recorder.finder.description != "items of prof.steps()":
            self._take_over(MarkFinder(recorder.log, "items of prof.steps()"))
            recorder.log.drop_before(perf_counter())
        iterator: Iterator[T] | None = None
        self._iterating = True
        try:
            while True:
                starting, returned = iterator is None, False
                entered = self._fetches.enter(recorder.meters.adapter, 0)
                try:
                    iterator = iter(iterable) if iterator is None else iterator
                    item = next(iterator)
                    returned = recorder.finder.complete = True
                except StopIteration:
                    return
                finally:
                    if entered:
                        self._fetches.leave(0, starting, returned)
                yield item
        finally:
            self._iterating = False
            recorder.edges.leave_loop(perf_counter())

    def start_step(self, description: str) -> None:
        """Start a step now. The last one ends when its loop does."""
        recorder = self._recorder
        if recorder.off:
            return
        try:
            now = self._now()
            if recorder.finder.description != description:
                self._take_over(MarkFinder(recorder.log, description))
                recorder.log.drop_before(now)
            recorder.finder.anchor = recorder.sites.at(sys._getframe())
            recorder.finder.complete = True
            recorder.cut(now)
        except BaseException as error:
            recorder.fail(error)

    def step_on(self, name: str) -> None:
        """`name` is a phase, the class of a module or an optimizer, or a function."""
        recorder, description = self._recorder, f"calls of {name} (--step-on)"
        if name in PHASE_NAMES[:3]:
            recorder.finder = PhaseFinder(recorder.log, description, PHASE_NAMES.index(name))
            return
        recorder.finder = MarkFinder(recorder.log, "")
        target = name.removesuffix(".forward").replace(":", ".")

        def is_named(kind: type) -> bool:
            return any(
                f".{each.__module__}.{each.__qualname__}".endswith(f".{target}")
                for each in kind.__mro__
            )

        def on_module(kind: type) -> None:
            if is_named(kind):
                self._stop_profiling()
                self.start_step(description)

        def on_update(kind: type) -> None:
            if name == "optimizer" or is_named(kind) or target == f"{kind.__name__}.step":
                self._stop_profiling()
                self.step(description)

        recorder.on_module, recorder.on_update = on_module, on_update
        recorder.watch_modules = True
        if name != "optimizer":
            self._find_function(target, description)

    def _find_function(self, target: str, description: str) -> None:
        """Watch calls until the function's first, then wrap it if it has a name to wrap."""
        *qualifiers, function = target.split(".")

        def enter(*_: object) -> bool:
            self.start_step(description)
            return True

        def leave(*_: object) -> None:
            self._recorder.edges.leave_loop(perf_counter())

        make_wrapper = Observer(self._recorder.fail).around(enter, leave)

        def watch(frame: FrameType, event: str, _: object) -> None:
            code = frame.f_code
            if event != "call" or code.co_name != function or not code.co_flags & 1:
                return  # flag 1 tells a function from the body of a class
            owners = _owners(frame)
            if qualifiers and not _matches(qualifiers[-1], owners, frame):
                return
            self.start_step(description)
            for owner in owners:
                holds_it = getattr(vars(owner).get(function), "__code__", None) is code
                # A module's function may have been imported by name, past any wrapper.
                if holds_it and (isinstance(owner, type) or owner.__name__ == "__main__"):
                    self._stop_profiling()
                    self._patches.wrap(owner, function, make_wrapper)

        if profile_hook.add(watch):
            self._watch = watch
            self._patches.on_undo(self._stop_profiling)
        else:
            self._recorder.journal.skip("--step-on with a function", profile_hook.TAKEN)

    def _stop_profiling(self) -> None:
        if self._watch is not None:
            profile_hook.remove(self._watch)

    def _now(self) -> float:
        if self._recorder.options.sync_each_step:
            self._recorder.meters.synchronize(self._recorder.phases.current)
        return perf_counter()

    def _take_over(self, finder: MarkFinder) -> None:
        finder.training = self._recorder.finder.training
        self._recorder.take_over(finder)


def _owners(frame: FrameType) -> list[Any]:
    """The classes and the module that the running function may be an attribute of."""
    code = frame.f_code
    first = frame.f_locals.get(code.co_varnames[0]) if code.co_argcount else None
    module = sys.modules.get(frame.f_globals.get("__name__", ""))
    return [*type(first).__mro__, *([module] if module is not None else [])]


def _matches(qualifier: str, owners: list[Any], frame: FrameType) -> bool:
    in_file = frame.f_code.co_filename.endswith((f"/{qualifier}.py", f"{qualifier}/__init__.py"))
    return in_file or any(owner.__name__.rpartition(".")[2] == qualifier for owner in owners)
