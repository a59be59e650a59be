"""The hooks that adapters call. Each writes a span, and judges nothing that can wait.

They run with cold caches between a program's ops, where each Python call costs a microsecond or
more. So what an ordinary step does not need is behind one test. They may raise: the wrapper that
calls them hands that to `fail`.
"""

import sys
from _thread import allocate_lock, get_ident
from collections.abc import Callable
from time import perf_counter
from types import FrameType

from stepprof.capture.adapter import Adapter
from stepprof.capture.file_thread import FileThread
from stepprof.capture.journal import Journal
from stepprof.capture.live_calls import LiveCall, LiveCalls
from stepprof.capture.live_steps import LiveSteps
from stepprof.capture.meters import Meters
from stepprof.capture.options import Options
from stepprof.capture.sites import Sites
from stepprof.recording.format import row_struct
from stepprof.steps.calls import (
    BACKWARD,
    COMPILED,
    FETCH,
    FORWARD,
    INFERENCE,
    ITEM,
    OTHER,
    PHASE,
    UPDATE,
)

# A span that has begun: its call, its start, its shape and value, and the phase before it.
Token = tuple[LiveCall, float, int, float, int]
NOT_ENTERED = None

# The sampler writes twice a second, but not while a call that holds the GIL hangs. So the steps
# that a kill would miss most are written as they end: the first few, and long ones.
EARLY_STEPS = 32
LONG_STEP_S = 0.1

_pack_span = row_struct("spans").pack


class Recorder:
    """Each `enter` returns a token for its `leave`, or NOT_ENTERED for a call that is ignored."""

    def __init__(
        self,
        journal: Journal,
        options: Options,
        on_first_step: Callable[[Adapter], None],
        on_failure: Callable[[BaseException], None],
        file: FileThread,
    ) -> None:
        self.journal, self.options, self.fail = journal, options, on_failure
        self.file = file
        self.steps = LiveSteps(options.step_on)
        self.finder = self.steps.finder
        self.sites = Sites(frozenset(Sites().at(sys._getframe()).place().loops))
        self.calls = LiveCalls(journal, self.sites)
        self.meters = Meters(self.steps, journal, options)
        self.adapters: dict[str, Adapter] = {}  # By name, in the order of their imports.
        self.thread = get_ident()
        self.phase = OTHER
        self.busy = False  # It is inside a hooked call, whose inner calls are part of it.
        self.shut = False  # It is busy, and nobody wants to hear of inner modules.
        self.off = False
        self.updating = False
        self.loader = 0  # The owner of the running fetch.
        self.loader_workers = 0  # Of the loader that the running fetch reads, at any remove.
        self.last_end = 0.0  # Of a span.
        self.hooks_s = 0.0  # The time spent in here so far.
        self.updates = self.backward_passes = 0
        self.evaluated_in = -1  # The last step with a pass that looked like evaluation.
        self.watch_modules = options.nvtx_modules
        self.on_module: Callable[[type], None] | None = None  # It serves --step-on.
        self.on_step: Callable[[float], None] | None = None  # It serves --steps and attach.
        self.on_recovery: list[Callable[[], None]] = []
        self._on_first_step = on_first_step
        self._starting = allocate_lock()
        self._first_forward = allocate_lock()  # The first other thread takes it for good.
        self._settled_thread = 0  # It is set once each call needs no more than a yes.
        self._is_started = False
        self._add_span = journal.writer.queue_of("spans").append
        self._starts, self._syncs_each_step = self.finder.starts, options.sync_each_step
        self._opener: tuple[float, ...] | None = None  # The step's first span, perhaps still open.
        self._counted_start: float | None = None  # The step start that was last in `step_counts`.
        journal.before_flush += [self._write_opener, self._write_step_count]
        if options.step_on:
            journal.facts(step_on=options.step_on)

    def admit(self, adapter: Adapter, kind: int) -> bool:
        """Whether a call is one of the training loop's own, and no part of another."""
        if get_ident() == self._settled_thread:
            return not self.busy
        if self.off or (self.busy and not self._outranks_running_call(kind)):
            return False
        if not self.on_thread():
            # Training may run on any thread, but a loader or a preview on another is not training.
            takes_over = kind in (BACKWARD, UPDATE) or (
                kind == FORWARD and not self._is_started and self._first_forward.acquire(False)
            )
            if self.updates or not takes_over:
                return False
            self.follow_thread()
        if adapter is not self.meters.adapter and not self.updates:
            if adapter.in_loader_worker():
                self.turn_off()
                return False
            self.meters.use(adapter)
        if self._syncs_each_step:
            self.busy = True  # Or the sampler takes this wait for a stall at the top of the loop.
            try:
                self.meters.synchronize(self.phase)
            finally:
                self.busy = self.off
        elif self.updates or (self.steps.cycle[0] is not None and len(self.adapters) == 1):
            self._settled_thread = self.thread
        return not self.off

    def enter(
        self,
        adapter: Adapter,
        frame: FrameType | None,
        kind: int,
        owner: int = 0,
        role: int = 0,
        label: type | None = None,
        shape: int = 0,
        value: float = 0.0,
    ) -> Token | None:
        """Begin the span of a forward pass, a backward pass or an update, called from `frame`."""
        if (self.busy or get_ident() != self._settled_thread) and not self.admit(adapter, kind):
            return NOT_ENTERED
        now, steps = perf_counter(), self.steps
        position = steps.position
        call = steps.cycle[position]
        # Walking the stack is the dearest part. Amid a settled step, a backward pass or an update
        # like the expected one is taken to be that one.
        is_expected = position and kind != FORWARD and call is not None and call.kind == kind
        if call is None or not (is_expected and call.owner == owner and call.role == role):
            call = self.calls.at(frame, kind, owner, role, label)
        if self.updating:
            if kind == UPDATE:
                return NOT_ENTERED
        elif steps.cycle[position] is call:
            steps.position = (position + 1) % len(steps.cycle)
            if not position:
                self._starts.add(now)
                self._opener = now, now, call.number, shape, value
                self.start_step(now)
        elif steps.hear(call, now):
            self._opener = now, now, call.number, shape, value
            self.start_step(now)
        token = call, now, shape, value, self.phase
        self.phase = kind
        if kind == UPDATE:
            self.updating = True
        else:
            self.busy, self.shut = True, not self.watch_modules
            if role >= INFERENCE and self._looks_like_evaluation(call):
                kind = OTHER
        if self.meters.follows_phases:
            self.meters.open_phase(kind, now - self.last_end)
        self.hooks_s += perf_counter() - now
        return token

    def leave(self, token: Token, _result: object = None) -> None:
        if self.off:
            return
        call, start, shape, value, previous = token
        if self._syncs_each_step:
            self.meters.synchronize(self.phase)
        now = self.last_end = perf_counter()
        self.phase = previous
        self.busy = self.shut = False
        self._add_span(_pack_span(start, now, call.number, shape, value))
        if self.meters.follows_phases:
            self.meters.close_phase(call, previous)
        if call.kind == UPDATE:
            self.updating = False
            self.updates += 1
            if self.steps.cycle[0] is None:
                self._after_update(call, now)
        elif call.kind == BACKWARD:
            self.backward_passes += 1
        self.hooks_s += perf_counter() - now

    def note_compiled_call(self, adapter: Adapter) -> None:
        """A compiled function hides the modules that it calls, so it stands in for them."""
        if not self.updating and self.admit(adapter, FORWARD):
            self.mark(self.calls.at(sys._getframe(1), COMPILED, 0, 0, None))

    def mark(self, call: LiveCall, value: float = 0.0) -> None:
        """Write a span of no length."""
        now = perf_counter()
        self.write(call, now, now, value)
        self.announce(call, now, value)

    def write(self, call: LiveCall, start: float, end: float, value: float = 0.0) -> None:
        self._add_span(_pack_span(start, end, call.number, 0, value))
        self.last_end = end

    def announce(self, call: LiveCall, start: float, value: float = 0.0) -> None:
        """Tell the finder of a call. What runs inside an update starts no step, unless marked."""
        steps = self.steps
        if not call.is_heard or (self.updating and call.kind < ITEM):
            return
        if steps.cycle[position := steps.position] is call:
            steps.position = (position + 1) % len(steps.cycle)
            if opens := not position:
                self._starts.add(start)
        else:
            opens = steps.hear(call, start, value)
        if opens:
            self._opener = (start, start, call.number, 0, value) if call.kind == PHASE else None
            self.start_step(start)

    def start_step(self, at: float) -> None:
        steps, meters = self.steps, self.meters
        if not self._is_started:
            self._start()
        seconds = 0.0 if steps.start is None else at - steps.start
        is_slow = seconds > meters.slow_s
        if meters.tracing.has_plans or is_slow:
            meters.tracing.end_step(meters.adapter, at)
        steps.catch_up()
        if at >= meters.next_reading or is_slow or meters.follows_phases or meters.calls.waiting:
            meters.start_step(at, is_slow)
        if steps.index < EARLY_STEPS or seconds > LONG_STEP_S:
            self.file.write_last_step()
        if meters.tracing.has_plans:
            meters.tracing.start_step(meters.adapter, meters.clock, is_slow)
            watching = meters.tracing.is_watching or self.on_module or self.options.nvtx_modules
            self.watch_modules = bool(watching)
        if self.on_step is not None:
            self.on_step(at)

    def finish(self) -> None:
        self.turn_off()
        self.meters.finish()

    def recover(self) -> None:
        """A hook was interrupted half-way, and the program may catch that and train on."""
        if not self.off and self.on_thread():
            self.busy = self.shut = self.updating = False
            self.phase = OTHER
            self.meters.tracing.timed.abandon()
            for reset in self.on_recovery:
                reset()

    def turn_off(self) -> None:
        self.off = self.busy = self.shut = True
        self._settled_thread = 0

    def on_thread(self) -> bool:
        return get_ident() == self.thread

    def follow_thread(self) -> None:
        if not self.on_thread():
            self.thread, self._settled_thread = get_ident(), 0
            self.meters.follow_thread()

    def _start(self) -> None:
        with self._starting:  # Two threads may make their first calls at once.
            if self._is_started:
                return
            if self.adapters and not self.meters.adapter.name:  # It is a marked loop of bare ops.
                self.meters.use(list(self.adapters.values())[-1])
            self._on_first_step(self.meters.adapter)
            self.meters.start()
            self._is_started = True

    def _after_update(self, call: LiveCall, now: float) -> None:
        if self.finder.hear_end_of_update(call, now):
            self.start_step(now)
        else:
            self.steps.catch_up()  # The update may have shown earlier steps to be one.

    def _write_opener(self, _until: float) -> None:
        """Without it, a hang in a step's first call would leave the step before unfinished."""
        opener, self._opener = self._opener, None
        if opener is not None:
            self._add_span(_pack_span(*opener))

    def _write_step_count(self, _until: float) -> None:
        """With it, a reader knows how many steps a damaged batch held."""
        start, index = self.steps.start, self.steps.index
        if start is not None and start != self._counted_start:
            self._counted_start = start
            self.journal.writer.row("step_counts", start, index)

    def _outranks_running_call(self, kind: int) -> bool:
        """The first update shows which thread trains, even while another is in a forward pass."""
        is_first_update = kind == UPDATE and not self.updates
        return is_first_update and self.phase in (FETCH, FORWARD) and not self.on_thread()

    def _looks_like_evaluation(self, call: LiveCall) -> bool:
        """It decides only the name of an NVTX range, and how the device's time is read."""
        index = self.steps.index
        if call.last_step != index:
            call.is_routine, call.last_step = call.last_step == index - 1, index
        if call.is_routine or not self.finder.rule.learns:
            return False
        self.evaluated_in = index
        return True
