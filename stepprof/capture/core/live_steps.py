"""The steps as they appear while the program runs. The report cuts the spans again."""

from itertools import pairwise

from stepprof.capture.core.live_calls import LiveCall
from stepprof.steps.calls import FORWARD
from stepprof.steps.finder import SETTLED_STEPS, StepFinder

RECENT_STEPS = 15
STARTS_KEPT = 4096
MAX_CYCLE_CALLS = 1024


class Expected:
    """One place in the cycle of calls that each step of a settled loop makes."""

    __slots__ = ("call", "following", "frames", "kind", "owner", "position", "role")

    following: "Expected"

    def __init__(self, call: LiveCall | None = None, position: int = 0) -> None:
        self.call, self.position = call, position
        self.kind, self.owner, self.role = (
            (call.kind, call.owner, call.role) if call else (-1, 0, 0)
        )
        # Walking the stack is the dearest part of a hook. Amid a settled step, a backward pass or
        # an update like the expected one is taken to be that one.
        is_checked = call is not None and (call.kind == FORWARD or not position)
        self.frames = call.frames if call is not None and is_checked else ()


_NOTHING = Expected()


class LiveSteps:
    """They serve what cannot wait: NVTX names, which step to inspect, and when to look closer.

    Once each step makes the same calls, the recorder only ticks them off in `cycle`, and the
    finder hears of nothing until a call differs.
    """

    def __init__(self, step_on: str | None = None) -> None:
        self.finder = StepFinder(step_on)
        self.start: float | None = None  # Of the running step.
        self.index = -1
        self.cycle: list[Expected] = []
        self.expected = _NOTHING
        self._starts = self.finder.starts
        self._offset = 0  # From the index to a trainer's own number.
        self._may_settle = True
        self._heard: list[LiveCall] = []
        self._previous: list[LiveCall] = []
        self._alike = self._corrections = 0

    @property
    def number(self) -> int:
        return self.index + self._offset

    @property
    def corrections(self) -> int:
        return self._starts.corrections

    def number_next_step(self, number: int) -> None:
        self._offset = number - self.index - 1

    def keep_finder_informed(self) -> None:
        """For an instrument that asks the finder about every call."""
        self._may_settle = False

    def hear(self, call: LiveCall, time: float, value: float = 0.0) -> bool:
        """True if the call starts a step. Follow that with `catch_up`."""
        expected = self.expected
        if expected.call is call:
            self.expected = expected.following
            if not expected.position:
                self._starts.add(time)
            return not expected.position
        if self.cycle:
            self._unsettle(time)
        if not self.finder.hear(call, time, value):
            if len(self._heard) <= MAX_CYCLE_CALLS:
                self._heard.append(call)
            return False
        heard, corrections = self._heard, self.corrections
        is_alike = heard == self._previous and corrections == self._corrections
        self._alike = self._alike + 1 if is_alike and heard[:1] == [call] else 0
        self._heard, self._previous, self._corrections = [call], heard, corrections
        is_settled = self._alike >= SETTLED_STEPS and len(heard) <= MAX_CYCLE_CALLS
        if is_settled and self._may_settle and self.finder.is_guessing:
            self._settle(heard)
        return True

    def begin_settled_step(self, time: float) -> None:
        """It does what `Starts.add` and `catch_up` would, in one call."""
        starts = self._starts
        starts.times.append(time)
        starts.anchors.append(None)
        starts.current = self.start = time
        self.index += 1

    def catch_up(self) -> None:
        """Follow the finder, which may have started a step or joined earlier ones."""
        starts = self._starts
        count = len(starts.times)
        self.start, self.index = starts.current, starts.forgotten + count - 1
        if count > 2 * STARTS_KEPT:
            starts.forget_all_but(STARTS_KEPT)

    def typical(self) -> float:
        # The sampler calls this while steps are added. A slice is made without a thread switch.
        starts = self._starts.times[-RECENT_STEPS - 1 :]
        recent = sorted(later - earlier for earlier, later in pairwise(starts))
        return recent[len(recent) // 2] if recent else 0.0

    def _settle(self, calls: list[LiveCall]) -> None:
        cycle = [Expected(call, position) for position, call in enumerate(calls)]
        for each, following in zip(cycle, [*cycle[1:], cycle[0]], strict=True):
            each.following = following
        self.cycle, self.expected = cycle, cycle[0].following

    def _unsettle(self, time: float) -> None:
        """The finder is told of the calls that the running step has made so far."""
        made = self.cycle[: self.expected.position or None]
        self._heard = [each.call for each in made if each.call is not None]
        for earlier in self._heard[1:]:
            self.finder.hear(earlier, time)
        self.cycle, self.expected, self._alike = [], _NOTHING, 0
