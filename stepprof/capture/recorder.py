"""The hooks that adapters call: they time phases and cut steps. None of them raises.

They run with cold caches between a program's ops, where each Python call costs a microsecond or
more. So what an ordinary step does not need is behind one test.
"""

import sys
from collections.abc import Callable, Sequence
from threading import Lock, get_ident
from time import perf_counter
from types import FrameType

from stepprof.capture.adapter import Adapter
from stepprof.capture.evaluation import LEARNING, NO_PARAMETERS, EvaluationWatch
from stepprof.capture.finders.base import Finder
from stepprof.capture.finders.updates import UpdateFinder
from stepprof.capture.journal import Journal
from stepprof.capture.meters import Meters
from stepprof.capture.options import Options
from stepprof.capture.phase_clock import CLOSE, OPEN, SAME, PhaseClock
from stepprof.capture.shapes import InputSizes
from stepprof.capture.sites import Site, Sites
from stepprof.capture.step_edges import StepEdges, StepEnd
from stepprof.capture.step_log import BACKWARD, FORWARD, OPTIMIZER, OTHER, OWN, StepLog

NOT_ENTERED = -1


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
        self.sites = Sites(frozenset(Sites().at(sys._getframe()).loops()))
        self.meters = Meters(self.log, journal, options)
        self.phases = PhaseClock(self.log, self.meters, journal)
        self.edges = StepEdges(self.log)
        self.evaluation = EvaluationWatch(self.log, journal)
        self.adapters: dict[str, Adapter] = {}  # by name, in the order of their imports
        self.thread = get_ident()
        self.busy = False  # inside a hooked call, whose inner calls are part of it
        self.off = False
        self.watch_modules = options.nvtx_modules  # adapters report inner modules too
        self.on_module: Callable[[type], None] | None = None  # for --step-on
        self.on_update: Callable[[type], None] | None = None
        self.on_recovery: list[Callable[[], None]] = []
        self._on_first_step = on_first_step
        self._starting = Lock()
        self._first_forward = Lock()  # taken for good by the first other thread
        self._syncs_each_step = options.sync_each_step
        self._settled_thread = 0  # once known, unless each call needs more than `admit`'s yes
        self._sizes = InputSizes()
        self._started = self._evaluating = False
        self._update: tuple[Site, int] | None = None  # the running one's place and optimizer

    def enter_forward(
        self, adapter: Adapter, module: int, role: int, shapes: Sequence[Sequence[int]]
    ) -> int:
        try:
            if not self.admit(adapter, FORWARD):
                return NOT_ENTERED
            now, finder = perf_counter(), self.finder
            counts = role != NO_PARAMETERS or not finder.training
            if finder.listening or role > NO_PARAMETERS:
                site = self.sites.at(sys._getframe(2))
                if counts:
                    now = self.arrive(FORWARD, site, module, now)
                if role != LEARNING or finder.anchor:
                    if self._is_evaluation(role, site, module):
                        self.evaluation.begin_pass(site, role, now)
                        self._evaluating = self.busy = True
                        return self.phases.switch(OTHER, now, OPEN)
                    counts = counts and not self.evaluation.occasional  # it is no larger input
            if counts:
                self._sizes.add(self.log.sums, module, shapes)
            self.busy = True
            return self.phases.switch(FORWARD, now, OPEN)
        except BaseException as error:
            return self._failed(error)

    def note_compiled_call(self, adapter: Adapter) -> None:
        """A compiled function hides the modules that it calls, so it stands in for them."""
        try:
            if self.finder.listening and self.admit(adapter, FORWARD):
                now = self.arrive(FORWARD, self.sites.at(sys._getframe(2)), 0, perf_counter())
                self.phases.switch(self.phases.current, now, SAME)
                self.edges.last_call_end = now
        except BaseException as error:
            self.fail(error)

    def enter_backward(self, adapter: Adapter, accumulates: bool) -> int:
        try:
            if not self.admit(adapter, BACKWARD):
                return NOT_ENTERED
            now = perf_counter()
            if self.finder.listening:
                self.evaluation.backward_is_next()
                now = self.arrive(BACKWARD, self.sites.at(sys._getframe(2)), accumulates, now)
            if self.evaluation.active:
                self.evaluation.learned()
            self.busy = True
            return self.phases.switch(BACKWARD, now, OPEN)
        except BaseException as error:
            return self._failed(error)

    def leave(self, token: int) -> float:
        """Ends a hooked call, and returns the time."""
        try:
            if not self.off:
                if self._syncs_each_step:
                    self.meters.synchronize(self.phases.current)
                now = self.edges.last_call_end = perf_counter()
                self.busy = False
                self.phases.switch(token, now, CLOSE)
                if self._evaluating:
                    self._evaluating = False
                    self.evaluation.end_pass(now)
                return now
        except BaseException as error:
            self.fail(error)
        return perf_counter()

    def enter_update(self, adapter: Adapter, optimizer: int, caller: FrameType) -> int:
        try:
            if self._update or not self.admit(adapter, OPTIMIZER):
                return NOT_ENTERED
            now, site = perf_counter(), self.sites.at(caller)
            if self.finder.listening or self.finder.anchor:
                now = self.arrive(OPTIMIZER, site, optimizer, now)
            self._update = site, optimizer
            return self.phases.switch(OPTIMIZER, now, OPEN)
        except BaseException as error:
            return self._failed(error)

    def leave_update(self, token: int, kind: type | None = None) -> None:
        """`kind` is the class of an optimizer that has made its update."""
        try:
            update, self._update = self._update, None
            now = self.leave(token)
            if self.off or update is None:
                return
            is_first = not self.finder.training
            self.finder.updated(update[0], update[1], now)
            self.edges.left_loop = None
            if is_first:
                self.journal.event("update", now, 0.0, update[0])
                self._note_finder()
            if self.on_update and kind:
                self.on_update(kind)
        except BaseException as error:
            self.fail(error)

    def interrupt_update(self, interrupted: bool) -> None:
        """An optimizer's closure starts or ends."""
        try:
            if not self.off:
                phase, change = (OTHER, CLOSE) if interrupted else (OPTIMIZER, OPEN)
                self.phases.switch(phase, perf_counter(), change)
        except BaseException as error:
            self.fail(error)

    def enter_phase(self, name: str) -> bool:
        """One of the user's own. True if `leave_phase` must follow."""
        try:
            if self.off or not self.on_thread():
                return False
            now = perf_counter()
            if self.finder.listening and not self.busy:
                now = self.arrive(OTHER, self.sites.at(sys._getframe(2)), 0, now)
            self.phases.open_own(name, now)
        except BaseException as error:
            self.fail(error)
        return not self.off

    def leave_phase(self) -> None:
        try:
            if not self.off:
                if self._syncs_each_step:
                    self.meters.synchronize(self.phases.current)
                self.edges.last_call_end = perf_counter()
                self.phases.close_own(self.edges.last_call_end)
        except BaseException as error:
            self.fail(error)

    def admit(self, adapter: Adapter, kind: int) -> bool:
        """Whether a call is one of the training loop's own, and no part of another."""
        if get_ident() == self._settled_thread:
            return not self.busy
        if self.off or (self.busy and not self._outranks_running_call(kind)):
            return False
        if not self.on_thread():
            # Training may run on any thread; a loader or a preview on another is not training.
            takes_over = kind >= BACKWARD or (
                kind == FORWARD and not self._started and self._first_forward.acquire(False)
            )
            if self.finder.training or not takes_over:
                return False
            self._follow_thread()
        if adapter is not self.meters.adapter and not self.finder.training:
            self.off = self.busy = adapter.in_loader_worker()
            self.meters.use(adapter)
        if self._syncs_each_step and not self.off:
            self.busy = True  # or the sampler takes this wait for a stall at the top of the loop
            try:
                self.meters.synchronize(self.phases.current)
            finally:
                self.busy = self.off
        return not self.off

    def arrive(self, kind: int, site: Site, who: int, now: float) -> float:
        """Tell the finder of a call, and start a step if it says so."""
        finder = self.finder
        if self._update:
            return now
        if finder.anchor:
            self.edges.note_call(site, finder.anchor, now)
        return self.cut(now) if finder.opens(kind, site, who, now) else now

    def cut(self, now: float, exactly: bool = False) -> float:
        """Start a step at `now`, or earlier if the sampler saw the loop come round before."""
        phases, meters = self.phases, self.meters
        if not self._started:
            self._start()
            now = phases.since = now if self.busy or exactly else perf_counter()
        at = self.edges.start_of_step(now)
        if exactly:
            at = now
        phases.switch(phases.current, at, SAME)
        tracing = meters.tracing
        if at < now:
            tracing.note_head(now - at)
        tracing.end_step(meters.adapter, at)
        self.log.cut(at)
        if self.evaluation.active:
            self.evaluation.start_step()
        if at >= meters.next_reading or meters.follows_phases or meters.calls.waiting:
            meters.start_step(at)
        if tracing.has_plans:
            tracing.start_step(meters.adapter)
            watching = tracing.collector or self.on_module or self.options.nvtx_modules
            self.watch_modules = bool(watching)
        return now

    def take_over(self, finder: Finder) -> None:
        """From now on `finder` tells where steps start, on the calling thread."""
        self.finder, self.log.provisional = finder, False
        if not self.on_thread():
            self._follow_thread()
        self._note_finder()

    def pause(self) -> None:
        """End the running step. What follows belongs to none, until the next cut."""
        if self.log.start is not None:
            self._end_last_step(self.meters.pause)
            self.log.start = None

    def finish(self) -> None:
        self.turn_off()
        self._end_last_step(self.meters.finish)

    def recover(self) -> None:
        """A hook was interrupted half-way, and the program may catch that and train on."""
        if not self.off and self.on_thread():
            self.busy = self._evaluating = False
            self._update = None
            self.phases.switch(OTHER, perf_counter(), SAME)
            for reset in self.on_recovery:
                reset()

    def turn_off(self) -> None:
        self.off = self.busy = True
        self._settled_thread = 0

    def last_step_end(self) -> StepEnd | None:
        return self.edges.end_of_run(perf_counter(), self.finder, self.phases.since)

    def on_thread(self) -> bool:
        return get_ident() == self.thread

    def _start(self) -> None:
        with self._starting:  # two threads may make their first calls at once
            if self._started:
                return
            if self.adapters and not self.meters.adapter.name:  # a marked loop of bare ops
                self.meters.use(list(self.adapters.values())[-1])
            self._on_first_step(self.meters.adapter)
            self._note_finder()
            self.meters.start()
            self._started = True

    def _end_last_step(self, stop_meters: Callable[[float, float], None]) -> None:
        now, end = perf_counter(), self.last_step_end()
        self.evaluation.settle()
        stop_meters(end[0] if end is not None else now, now)
        if end is not None:
            end[1][OWN] = self.log.sums[OWN]
            self.log.write(self.journal.writer, *end)

    def _note_finder(self) -> None:
        self.journal.facts(step_source=self.finder.description)
        settled = self.finder.training and not self._syncs_each_step and not self.off
        self._settled_thread = self.thread if settled else 0

    def _follow_thread(self) -> None:
        self.thread = get_ident()
        self.meters.follow_thread()

    def _outranks_running_call(self, kind: int) -> bool:
        """The first update shows which thread trains, even while another is in a forward pass."""
        is_first_update = kind == OPTIMIZER and not self.finder.training
        return is_first_update and self.phases.current == FORWARD and not self.on_thread()

    def _is_evaluation(self, role: int, site: Site, module: int) -> bool:
        if role == NO_PARAMETERS:  # such as a loss: it goes with the pass before it
            return self.evaluation.evaluating
        return not self.evaluation.is_training(site, module, role) and self.finder.training

    def _failed(self, error: BaseException) -> int:
        self.fail(error)
        return NOT_ENTERED
