"""Steps that the user marks: `prof.step()`, `prof.steps()` and `--step-on`."""

from stepprof.capture.finders.base import Finder
from stepprof.capture.sites import Site
from stepprof.capture.step_log import BACKWARD, FORWARD, OPTIMIZER, StepLog

IDLE, CALLED_MODEL, LEARNED = range(3)
EMPTY_SHARE = 0.1


class MarkFinder(Finder):
    """Leaves the cutting to its caller."""

    def __init__(self, log: StepLog, description: str) -> None:
        super().__init__(log)
        self.description = description

    def updated(self, site: Site, optimizer: int, now: float) -> None:
        self.training = True


class StepCallFinder(MarkFinder):
    """N calls of `step()` make N steps, whether it stands at the loop's top or at its end."""

    listening = True

    def __init__(self, log: StepLog, description: str, activity: int) -> None:
        super().__init__(log, description)
        self._first: tuple[int, float] | None = None
        self._activity = activity
        self._decided = False

    def opens(self, kind: int, site: Site, who: int, now: float) -> bool:
        if kind in (FORWARD, BACKWARD, OPTIMIZER):
            self._activity = max(self._activity, CALLED_MODEL if kind == FORWARD else LEARNED)
        return False

    def mark(self, site: Site, now: float) -> None:
        """Call it just before cutting."""
        if self._decided or self.log.start is None:
            return
        activity, seconds = self._activity, now - self.log.start
        self._activity = IDLE
        if self._first is None:
            self._first = activity, seconds
            return
        self._decided, self.listening = True, False
        first_activity, first_seconds = self._first
        if first_activity < activity or (not activity and first_seconds < EMPTY_SHARE * seconds):
            self.log.drop_before(self.log.start)
            self.complete, self.anchor = True, site


class PhaseFinder(MarkFinder):
    """A step starts at each call of one kind."""

    listening = True

    def __init__(self, log: StepLog, description: str, kind: int) -> None:
        super().__init__(log, description)
        self._kind = kind

    def opens(self, kind: int, site: Site, who: int, now: float) -> bool:
        if kind == self._kind:
            self.complete, self.anchor = True, site
        return kind == self._kind
