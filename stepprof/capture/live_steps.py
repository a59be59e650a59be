"""The steps as they appear while the program runs. The report cuts the spans again."""

from itertools import pairwise

from stepprof.capture.live_calls import LiveCall
from stepprof.steps.finder import SETTLED_STEPS, StepFinder

RECENT_STEPS = 15
STARTS_KEPT = 4096
MAX_CYCLE_CALLS = 1024


class LiveSteps:
    """They serve what cannot wait: NVTX names, which step to trace, and when to look closer."""

    def __init__(self, step_on: str | None = None) -> None:
        self.finder = StepFinder(step_on)
        self.start: float | None = None  # Of the running step.
        self.index = -1
        self.offset = 0  # From the index to a trainer's own number.
        self.may_settle = True
        # Once each step makes the same calls, the recorder only ticks them off in `cycle`, and
        # the finder hears of nothing until a call differs.
        self.cycle: list[LiveCall | None] = [None]
        self.position = 0
        self._heard: list[LiveCall | None] = []
        self._previous: list[LiveCall | None] = []
        self._alike = self._corrections = 0

    @property
    def number(self) -> int:
        return self.index + self.offset

    @property
    def corrections(self) -> int:
        return self.finder.starts.corrections

    def hear(self, call: LiveCall, time: float, value: float = 0.0) -> bool:
        """For a call that is not the cycle's next. True if it starts a step."""
        finder = self.finder
        if self.cycle[0] is not None:
            self._heard = self.cycle[: self.position or None]
            for earlier in filter(None, self._heard[1:]):
                finder.hear(earlier, time)
            self.cycle, self.position, self._alike = [None], 0, 0
        if not finder.hear(call, time, value):
            if len(self._heard) <= MAX_CYCLE_CALLS:
                self._heard.append(call)
            return False
        heard, corrections = self._heard, self.corrections
        is_alike = heard == self._previous and corrections == self._corrections
        self._alike = self._alike + 1 if is_alike and heard[:1] == [call] else 0
        self._heard, self._previous, self._corrections = [call], heard, corrections
        is_settled = self._alike >= SETTLED_STEPS and len(heard) <= MAX_CYCLE_CALLS
        if is_settled and self.may_settle and finder.is_guessing:
            self.cycle, self.position = heard, 1 % len(heard)
        return True

    def catch_up(self) -> None:
        """Follow the finder, which may have started a step or joined earlier ones."""
        starts = self.finder.starts
        count = len(starts.times)
        self.start, self.index = starts.current, starts.forgotten + count - 1
        if count > 2 * STARTS_KEPT:
            starts.forget_all_but(STARTS_KEPT)

    def typical(self) -> float:
        # The sampler calls this while steps are added. A slice is made without a thread switch.
        starts = self.finder.starts.times[-RECENT_STEPS - 1 :]
        recent = sorted(later - earlier for earlier, later in pairwise(starts))
        return recent[len(recent) // 2] if recent else 0.0
