"""The steps as they appear while the program runs. The report cuts the spans again."""

from itertools import pairwise

from stepprof.steps.finder import StepFinder

RECENT_STEPS = 15
STARTS_KEPT = 4096


class LiveSteps:
    """They serve what cannot wait: NVTX names, which step to trace, and when to look closer."""

    def __init__(self, step_on: str | None = None) -> None:
        self.finder = StepFinder(step_on)
        self.start: float | None = None  # Of the running step.
        self.index = -1
        self.offset = 0  # From the index to a trainer's own number.

    @property
    def number(self) -> int:
        return self.index + self.offset

    @property
    def corrections(self) -> int:
        return self.finder.starts.corrections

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
