"""Tells Nsight Systems of steps, phases and modules. Nothing is loaded unless it is attached."""

import os
from collections.abc import Callable
from typing import Any

from stepprof.capture.core.device import DeviceClock
from stepprof.capture.core.events import Ending, Subscription
from stepprof.capture.core.inspection.module_names import ModuleCall
from stepprof.capture.core.instrument import Core, Instrument

DOMAIN = "stepprof"
PHASE_NAMES = ("data", "forward", "backward", "optimizer", "evaluation")


class Ranges:
    def __init__(self, domain: Any) -> None:
        self._domain = domain
        self._open: list[str] = []  # These are inside the step's range.
        self._held: list[str] = []
        self._step: int | None = None

    def step(self, index: int) -> None:
        if index == self._step:
            return
        inner = self._open + self._held  # A phase may span the boundary.
        self.close()
        self._held = []
        self._step = index
        self._domain.push_range(self._domain.get_event_attributes(message=f"step {index}"))
        for name in inner:
            self.push(name)

    def end_step(self) -> None:
        """End the step's range early. The next step's takes up the phases that are open."""
        self._held = self._open + self._held
        self.close()

    def push(self, name: str) -> Ending:
        self._domain.push_range(self._domain.get_event_attributes(message=name))
        self._open.append(name)
        return self.pop

    def pop(self) -> None:
        if self._open:
            self._open.pop()
            self._domain.pop_range()

    def close(self) -> None:
        while self._open:
            self.pop()
        if self._step is not None:
            self._step = None
            self._domain.pop_range()


def attached_ranges() -> Ranges | None:
    if not os.environ.get("NVTX_INJECTION64_PATH"):
        return None
    try:
        import nvtx
    except ImportError:
        return None
    return Ranges(nvtx.get_domain(DOMAIN)) if nvtx.enabled() else None


class NsightRanges(Instrument):
    def __init__(self, core: Core) -> None:
        super().__init__(core)
        self._ranges: Ranges | None = None
        self._process = os.getpid()
        self._clock: DeviceClock | None = None
        self._chosen, self._is_capturing = frozenset(core.options.nsys_steps), False
        events = core.events
        events.framework.append(self._attach)
        events.start.append(self._attach)
        if self._chosen:
            events.device.append(self._follow_device)
            events.step.append(self._capture_chosen_steps)
            events.finish.append(lambda: self._capture(False))

    def _attach(self) -> None:
        ranges = None if self._ranges is not None else attached_ranges()
        if ranges is None:
            return
        self._ranges, core, events = ranges, self._core, self._core.events
        core.steps.keep_finder_informed()

        def start_step(_: float) -> None:
            if not self._is_accumulating():
                ranges.step(core.steps.number)

        def open_fetch(will_open: Callable[[], bool]) -> Ending:
            if will_open():
                ranges.step(core.steps.number + 1)
            return ranges.push("data")

        def enter_module(call: ModuleCall) -> Ending | None:
            return ranges.push(_module_label(call)) if call.is_on_training_thread else None

        listening: list[tuple[list[Any], Any]] = [
            (events.step, start_step),
            (events.fetch, open_fetch),
            (events.phase, lambda _, phase, __: ranges.push(PHASE_NAMES[phase])),
            (events.named_phase, ranges.push),
            (events.pause, ranges.end_step),
        ]
        if core.options.nvtx_modules:
            listening.append((events.module, enter_module))
        subscription = Subscription(*listening)

        def release() -> None:
            subscription.stop()
            if os.getpid() == self._process:  # A forked child has none of its parent's ranges.
                ranges.close()

        events.release.append(release)
        subscription.start()

    def _is_accumulating(self) -> bool:
        """Micro-batches before the first update will be joined, but a range cannot be."""
        steps, adapter = self._core.steps, self._core.recorder.adapter
        return steps.index > 0 and steps.finder.may_join_steps and adapter.has_optimizer()

    def _follow_device(self, clock: DeviceClock | None) -> None:
        self._clock = clock
        if not self._core.recorder.is_off and self._capture_chosen_steps() and self._ranges:
            self._ranges.step(self._core.steps.number)

    def _capture_chosen_steps(self, *_: float) -> bool:
        return self._capture(self._core.steps.number in self._chosen)

    def _capture(self, is_wanted: bool) -> bool:
        """True if that was a change."""
        if self._clock is None or is_wanted == self._is_capturing:
            return False
        self._is_capturing = is_wanted
        if self._ranges is not None:
            self._ranges.end_step()
        self._clock.device.set_capture(is_wanted)
        return True


def _module_label(call: ModuleCall) -> str:
    """Such as `blocks.3 (Block)`. The range around it has the first part of its name."""
    _, name, kind = call.name
    if call.caller is not None:
        name = name.removeprefix(f"{call.caller.name.name}.")
    return f"{name} ({kind})" if name and not name.endswith(">") else kind


INSTRUMENT = NsightRanges
