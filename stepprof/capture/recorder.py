"""The hooks that adapters call: they time phases and cut steps. None of them raises."""

import sys
import threading
from collections.abc import Callable, Sequence
from math import prod
from time import perf_counter
from types import FrameType

from stepprof.capture import step_log as column
from stepprof.capture.adapter import Adapter
from stepprof.capture.evaluation import (
    INFERENCE,
    LEARNING,
    NO_PARAMETERS,
    VALIDATION,
    EvaluationWatch,
)
from stepprof.capture.finders.base import Finder
from stepprof.capture.finders.updates import UpdateFinder
from stepprof.capture.journal import Journal
from stepprof.capture.meters import Meters
from stepprof.capture.options import Options
from stepprof.capture.sites import Site, Sites
from stepprof.capture.step_edges import StepEdges, StepEnd
from stepprof.capture.step_log import BACKWARD, DATA, FORWARD, OPTIMIZER, OTHER, StepLog

NOT_ENTERED = -1
MAX_SHAPES = 20_000
get_ident = threading.get_ident


class Recorder:
    """Each `enter_*` returns a token for its `leave`, or NOT_ENTERED for a call that is ignored."""

    def __init__(
        self,
        journal: Journal,
        options: Options,
        on_first_step: Callable[[Adapter], None],
        on_failure: Callable[[BaseException], None],
    ) -> None:
        self.journal, self.options, self.fail = journal, options, on_failure
        self.log = StepLog(journal)
        self.finder: Finder = UpdateFinder(self.log)
        self.meters = Meters(self.log, journal, options)
        self.adapters: dict[str, Adapter] = {}  # by name, for a trainer that starts the first step
        self.edges = StepEdges(self.log)
        self.meters.on_collection = self._note_collection
        self.sites = Sites(frozenset(Sites().at(sys._getframe()).loops()))
        self.thread = get_ident()
        self.phase = OTHER
        self.busy = False  # inside a hooked call, whose inner calls are part of it
        self.off = False
        self.watch_modules = options.nvtx_modules  # adapters report inner modules too
        self.on_module: Callable[[type], None] | None = None  # for --step-on
        self.on_update: Callable[[type], None] | None = None
        self._on_first_step = on_first_step
        self._starting = threading.Lock()
        self._first_forward = threading.Lock()  # taken for good by the first other thread
        self._syncs_each_step = options.sync_each_step
        self._plain = False  # the hooks have nothing to do but read the clock, and take a short cut
        self._evaluation = EvaluationWatch(self.log, journal)
        self._since = perf_counter()
        self._user_phases: list[int] = []
        self._phase_numbers: dict[str, int] = {}
        self._sizes: dict[int, int] = {}  # of the input shapes seen so far
        self._started = self._evaluating = self._updating = False
        self._fetch_site: Site | None = None
        self._fetch_began = 0.0
        self._fetch_marked = False
        self._fresh_loader: int | None = None  # whose iter() has not had its first next()

    def enter_forward(
        self, adapter: Adapter, module: int, role: int, shapes: Sequence[Sequence[int]]
    ) -> int:
        try:
            if not self._admit(adapter, FORWARD):
                return NOT_ENTERED
            now, finder = perf_counter(), self.finder
            evaluating = False
            if finder.listening or role >= INFERENCE:
                site = self.sites.at(sys._getframe(2))
                if role != NO_PARAMETERS or not finder.training:
                    now = self._arrive(FORWARD, site, module, now)
                if role >= INFERENCE or (role == LEARNING and finder.anchor is not None):
                    routine = self._evaluation.is_routine(site, module)
                    evaluating = finder.training and (role == VALIDATION or not routine)
                if role == NO_PARAMETERS:
                    evaluating = self._evaluation.evaluating
            if evaluating:
                self._evaluation.begin_pass(site, now)
            elif role != NO_PARAMETERS or not finder.training:
                self._note_shapes(module, shapes)
            self._evaluating, self.busy = evaluating, True
            return self._enter(OTHER if evaluating else FORWARD, now)
        except Exception as error:
            return self._failed(error)

    def note_compiled_call(self, adapter: Adapter) -> None:
        """A compiled function hides the modules that it calls, so it stands in for them."""
        try:
            if self.finder.listening and self._admit(adapter, FORWARD):
                now = self._arrive(FORWARD, self.sites.at(sys._getframe(2)), 0, perf_counter())
                self._book(now)
                self.edges.last_call_end = now
        except Exception as error:
            self._failed(error)

    def enter_backward(self, adapter: Adapter, accumulates: bool) -> int:
        try:
            if not self._admit(adapter, BACKWARD):
                return NOT_ENTERED
            now = perf_counter()
            if self.finder.listening:
                now = self._arrive(BACKWARD, self.sites.at(sys._getframe(2)), accumulates, now)
            self._evaluation.learned()
            self.busy = True
            return self._enter(BACKWARD, now)
        except Exception as error:
            return self._failed(error)

    def leave(self, token: int) -> None:
        """Ends a forward or backward pass."""
        try:
            now = self._leave(token)
            if self._evaluating:
                self._evaluating = False
                self._evaluation.end_pass(now)
        except Exception as error:
            self._failed(error)

    def enter_update(self, adapter: Adapter, optimizer: int, caller: FrameType) -> int:
        try:
            if self._updating or not self._admit(adapter, OPTIMIZER):
                return NOT_ENTERED
            now = perf_counter()
            self._update = site, _ = self.sites.at(caller), optimizer
            if self.finder.listening or self.finder.anchor is not None:
                now = self._arrive(OPTIMIZER, site, optimizer, now)
            self._updating = True
            return self._enter(OPTIMIZER, now)
        except Exception as error:
            return self._failed(error)

    def leave_update(self, token: int) -> None:
        try:
            self._updating = False
            now = self._leave(token)
            if not self.off:
                was_training = self.finder.training
                self.finder.updated(*self._update, now)
                self.edges.left_loop = None
                if not was_training:
                    self.journal.event("update", now, 0.0, self._update[0])
                    self.journal.describe_steps(self.finder.description)
        except Exception as error:
            self._failed(error)

    def interrupt_update(self, interrupted: bool) -> None:
        """An optimizer's closure starts or ends."""
        try:
            if self.off:
                return
            self._switch(OTHER if interrupted else OPTIMIZER, perf_counter())
            ranges = self.meters.ranges
            if ranges is not None:
                ranges.pop() if interrupted else ranges.push("optimizer")
        except Exception as error:
            self._failed(error)

    def enter_fetch(
        self, adapter: Adapter, loader: int, is_last: bool = False, marked: bool = False
    ) -> int:
        """`iter()` or `next()` on a loader. Only one that returns can start a step."""
        try:
            if not self._admit(adapter, DATA):
                return NOT_ENTERED
            self._fetch_began = now = perf_counter()
            finder, ranges = self.finder, self.meters.ranges
            asked = finder.listening and loader != self._fresh_loader
            self._fetch_site = site = self.sites.at(sys._getframe(2)) if asked else None
            self._fetch_marked = marked
            if ranges is not None and not is_last and (marked or self._likely_opens(site)):
                ranges.step(self.log.number + 1)
            self.busy = True
            return self._enter(DATA, now)
        except Exception as error:
            return self._failed(error)

    def leave_fetch(self, token: int, loader: int, starting: bool, returned: bool) -> None:
        try:
            began, site = self._fetch_began, self._fetch_site
            if self._fetch_marked and returned:
                self.cut(began, exactly=True)
            elif site is not None and returned:
                self._arrive(DATA, site, loader, began)
            seconds = self._leave(token) - began
            if self._evaluation.evaluating and not returned:
                self.log.sums[DATA] = max(self.log.sums[DATA] - seconds, 0.0)
                return
            first = starting or loader == self._fresh_loader
            self._fresh_loader = loader if starting and not self._fetch_marked else None
            if first or not returned:
                self.log.sums[column.LOADER_START] += seconds
            self._evaluation.fetched(loader, seconds, first)
            self.edges.note_fetch(self.journal, self.sites, began, seconds, first)
        except Exception as error:
            self._failed(error)

    def enter_phase(self, name: str) -> bool:
        """A phase of the user's own takes the time of everything inside it."""
        try:
            if self.off or get_ident() != self.thread:
                return False
            now = perf_counter()
            if self.finder.listening and not self.busy:
                now = self._arrive(OTHER, self.sites.at(sys._getframe(2)), 0, now)
            if name not in self._phase_numbers:
                self._phase_numbers[name] = len(self._phase_numbers)
                self.journal.writer.note("phase", self._phase_numbers[name], name)
            self._switch(self.phase, now)
            self._plain = False
            self._user_phases.append(self._phase_numbers[name])
            if self.meters.ranges is not None:
                self.meters.ranges.push(name)
            return True
        except Exception as error:
            self._failed(error)
            return False

    def leave_phase(self) -> None:
        busy = self.busy
        self.leave(self.phase)
        self.busy = busy
        self._user_phases.pop()

    def cut(self, now: float, exactly: bool = False) -> float:
        """Start a step at `now`, or earlier if the sampler saw the loop come round before."""
        if not self._started:
            self._start()
            now = self._since = now if self.busy or exactly else perf_counter()
        at = self.edges.start_of_step(now)
        if exactly:
            at = now
        meters = self.meters
        self._book(at)
        meters.tracing.end_step(meters.adapter, at)
        self.log.cut(at, self.edges.collected_since(at) if at < now else 0.0)
        self._evaluation.start_step()
        meters.start_step(at)
        watching = meters.tracing.collector or self.on_module or self.options.nvtx_modules
        self.watch_modules = bool(watching)
        extras = meters.clock or meters.ranges or self._user_phases or self._syncs_each_step
        self._plain = self.finder.training and not extras
        return now

    def take_over(self, finder: Finder) -> None:
        """From now on `finder` tells where steps start, on the calling thread."""
        self.finder, self._plain = finder, False
        self.log.provisional = False
        self.journal.describe_steps(finder.description)
        if self.thread != get_ident():
            self.thread = get_ident()
            self.meters.follow_thread()

    def pause(self) -> None:
        """End the running step. What follows belongs to none, until the next cut."""
        if self.log.start is None:
            return
        self._plain = False
        self._end_last_step(self.meters.pause)
        self.log.start = None

    def finish(self) -> None:
        self.off = self.busy = True
        self._end_last_step(self.meters.finish)

    def _end_last_step(self, stop_meters: Callable[[float, float], None]) -> None:
        now, end = perf_counter(), self.last_step_end()
        stop_meters(end[0] if end is not None else now, now)
        if end is not None:
            end[1][column.OWN] = self.log.sums[column.OWN]
            self.log.write(self.journal.writer, *end)

    def last_step_end(self) -> StepEnd | None:
        return self.edges.end_of_run(perf_counter(), self.finder, self._since)

    def on_thread(self) -> bool:
        return get_ident() == self.thread

    def _start(self) -> None:
        with self._starting:  # two threads may make their first calls at once
            if self._started:
                return
            if not self.meters.adapter.name and "oneflow" in self.adapters:  # a loop of bare ops
                self.meters.use(self.adapters["oneflow"])
            self._on_first_step(self.meters.adapter)
            self.journal.describe_steps(self.finder.description)
            self.meters.start()
            self._started = True

    def _admit(self, adapter: Adapter, kind: int) -> bool:
        if self._plain and not self.busy and get_ident() == self.thread:
            return True
        if self.off or (self.busy and not self._outranks_running_call(kind)):
            return False
        if get_ident() != self.thread:
            # Training may run on any thread; a loader or a preview on another is not training.
            takes_over = kind >= BACKWARD or (
                kind == FORWARD and not self._started and self._first_forward.acquire(False)
            )
            if self.finder.training or not takes_over:
                return False
            self.thread = get_ident()
            self.meters.follow_thread()
        if adapter is not self.meters.adapter and not self.finder.training:
            self.off = self.busy = adapter.in_loader_worker()
            self.meters.use(adapter)
        if self._syncs_each_step and not self.off:
            self.busy = True  # or the sampler takes this wait for a stall at the top of the loop
            try:
                adapter.synchronize()
            finally:
                self.busy = self.off
        return not self.off

    def _outranks_running_call(self, kind: int) -> bool:
        """The first update shows which thread trains, even while another is in a forward pass."""
        is_first_update = kind == OPTIMIZER and not self.finder.training
        return is_first_update and self.phase == FORWARD and get_ident() != self.thread

    def _arrive(self, kind: int, site: Site, who: int, now: float) -> float:
        finder = self.finder
        if self._updating:
            return now
        if finder.anchor is not None:
            self.edges.note_call(site, finder.anchor, now)
        return self.cut(now) if finder.opens(kind, site, who, now) else now

    def _note_collection(self, began: float, seconds: float) -> None:
        """The collector holds the GIL, so the sampler may not see where in the loop it ran."""
        self.edges.collections.append((began, seconds))
        anchor = self.finder.anchor
        if anchor is not None and self.phase == OTHER and not self.busy and self.on_thread():
            self.edges.note_sample(self.sites.at(sys._getframe()), anchor, began + seconds)

    def _likely_opens(self, site: Site | None) -> bool:
        """A range must begin before the fetch does, when it is not yet known to succeed."""
        anchor = self.finder.anchor
        if site is None or self.log.provisional:
            return False
        return self.log.start is None or (anchor is not None and site.compare(anchor) <= 0)

    def _note_shapes(self, module: int, shapes: Sequence[Sequence[int]]) -> None:
        sums, key = self.log.sums, hash((module, *shapes))
        size = self._sizes.get(key)
        if size is None:
            # The ragged dimension of a nested tensor is a symbol.
            size = sum(prod(n for n in shape if type(n) is int) for shape in shapes)
            if len(self._sizes) < MAX_SHAPES:
                self._sizes[key] = size
                sums[column.NEW_SHAPES] += 1
        sums[column.INPUT_SIZE] += size

    def _enter(self, phase: int, now: float) -> int:
        previous = self.phase
        if self._plain:
            self.log.sums[previous] += now - self._since
            self._since, self.phase = now, phase
            return previous
        self._switch(phase, now)
        if self.meters.ranges is not None:
            self.meters.ranges.push(column.PHASE_NAMES[phase] if phase != OTHER else "evaluation")
        return previous

    def _leave(self, previous: int) -> float:
        if self.off:
            return perf_counter()
        if self._plain:
            now = self.edges.last_call_end = perf_counter()
            self.log.sums[self.phase] += now - self._since
            self._since, self.phase, self.busy = now, previous, False
            return now
        if self._syncs_each_step:
            self.meters.adapter.synchronize()
        now = self.edges.last_call_end = perf_counter()
        self.busy = False
        self._switch(previous, now)
        if self.meters.ranges is not None:
            self.meters.ranges.pop()
        return now

    def _switch(self, phase: int, now: float) -> None:
        self._book(now)
        self.phase = phase
        if self.meters.clock is not None:
            self.meters.clock.mark(phase)

    def _book(self, until: float) -> None:
        seconds, self._since = until - self._since, until
        if self._user_phases:
            own, number = self.log.user_sums, self._user_phases[-1]
            own[number] = own.get(number, 0.0) + seconds
        else:
            self.log.sums[self.phase] += seconds

    def _failed(self, error: Exception) -> int:
        self.fail(error)
        return NOT_ENTERED
