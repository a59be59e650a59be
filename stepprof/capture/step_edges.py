"""Places the start and end of a step where no hook marks them, from what the sampler sees."""

from collections import deque

from stepprof.capture.finders.base import Finder
from stepprof.capture.sites import Site
from stepprof.capture.step_log import StepLog

MIN_MOVE_S = 0.01
SAMPLING_SLACK_S = 0.03

StepEnd = tuple[float, list[float], dict[int, float]]  # the time, and the step's sums until then


class StepEdges:
    def __init__(self, log: StepLog) -> None:
        self._log = log
        self.last_call_end = 0.0
        self._usual_gap = self._last_gap = 0.0
        self._tail_seen = self._head_seen = self._in_loop_seen = 0.0  # times of samples
        self.left_loop: StepEnd | None = None
        self.collections: deque[tuple[float, float]] = deque(maxlen=16)  # starts and lengths

    def note_sample(self, site: Site, anchor: Site, now: float, stale: bool = False) -> None:
        """Called between hooks, mostly on the sampler's thread.

        A sample is stale if another thread held the GIL: the loop may have come round only since.
        """
        if not site.shares_loop(anchor):
            return
        self._in_loop_seen = now
        if site.compare(anchor) < 0 and not (stale and self._head_seen <= self.last_call_end):
            self._head_seen = now
        else:
            self._tail_seen = now

    def note_call(self, site: Site, anchor: Site, now: float) -> None:
        if site.shares_loop(anchor):
            self.left_loop, self._in_loop_seen = None, now
        elif self.left_loop is None:
            self.leave_loop(self._likely_end(now, self.last_call_end))

    def leave_loop(self, at: float) -> None:
        """The running step ends at `at`, unless another follows it."""
        self.left_loop = at, list(self._log.sums), dict(self._log.user_sums)

    def start_of_step(self, now: float) -> float:
        """A stall at the top of the loop comes before the step's first hook, yet is part of it."""
        self.left_loop = None
        since, usual = self.last_call_end, self._usual_gap
        gap = now - since
        self._usual_gap, self._last_gap = gap if gap < self._last_gap else self._last_gap, gap
        head = self._head_seen
        if head <= since or head <= self._tail_seen or self._log.start is None:
            return now
        if self._tail_seen > since:
            at = max(self._tail_seen, since + usual)
            return at if now - at > usual + SAMPLING_SLACK_S else now
        return since + usual if gap > 2 * usual + MIN_MOVE_S else now

    def collected_since(self, time: float) -> float:
        return sum(
            seconds for began, seconds in list(self.collections) if began + seconds / 2 > time
        )

    def end_of_run(self, now: float, finder: Finder, since: float) -> StepEnd | None:
        """When the last step ended. What follows the loop, such as a final save, is no step."""
        if self._log.start is None or not finder.complete:
            return None
        if self.left_loop is not None:
            return self.left_loop
        return self._likely_end(now, since), self._log.sums, self._log.user_sums

    def _likely_end(self, now: float, since: float) -> float:
        # The sampler may have missed a short tail, so take it to be as long as usual.
        return min(now, max(since + self._usual_gap, self._in_loop_seen, self._log.start or 0))
