"""Steps of a training loop: cycles of optimizer updates."""

from stepprof.capture.finders.base import Finder
from stepprof.capture.finders.turns import TurnFinder
from stepprof.capture.sites import Site
from stepprof.capture.step_log import BACKWARD, DATA, OPTIMIZER, StepLog

MAX_INNER_UPDATES = 10  # a critic's updates for one of the generator


class UpdateFinder(Finder):
    """After an update, a step starts at the first call that stands earlier in the source.

    That is where the loop has come round. A second optimizer, validation and a checkpoint stand
    later, so they stay in the step. Until the first update, steps are turns of the loop.
    """

    listening = True

    def __init__(self, log: StepLog) -> None:
        super().__init__(log)
        self._turns = TurnFinder(log)
        self.description = self._turns.description
        self._learning_since: float | None = None
        self._optimizers: set[int] = set()  # that have updated in this step
        self._fetched = False
        self._last_update: Site | None = None
        self._previous_cycle: set[int] = set()
        self._previous_start = 0.0
        self._run_start, self._run_length = 0.0, 0  # of the steps that ended at _last_update
        self._inner_site, self._inner_updates = 0, 0

    def opens(self, kind: int, site: Site, who: int, now: float) -> bool:
        if not self.training:
            return self._opens_turn(kind, site, who, now)
        anchor = self.anchor
        if anchor is None:
            return False
        if kind == OPTIMIZER and who not in self._optimizers:
            return False
        if site.compare(anchor) > 0 and not (kind == BACKWARD and _in_other_loop(site, anchor)):
            return False
        self._previous_cycle, self._optimizers = self._optimizers, set()
        self._previous_start = self.log.start or now
        self._fetched, self._inner_updates = kind == DATA, 0
        self.anchor, self.listening, self.complete = None, False, False
        return True

    def updated(self, site: Site, optimizer: int, now: float) -> None:
        if not self.training:
            self._start_training(site, now)
        last = self._last_update
        if last is not None and site.key != last.key:
            self._notice_inner_loop(site, last, optimizer, now)
            self._run_length = 0
        if last and optimizer not in self._previous_cycle and self._continues_cycle(site, last):
            self.log.join(self._previous_start, now)
            self._optimizers |= self._previous_cycle
        if not self._run_length:
            self._run_start = self.log.start or now
        self._run_length += 1
        self._optimizers.add(optimizer)
        self._last_update, self.complete = site, True
        if site.key == self._inner_site:
            self._inner_updates += 1
            if self._inner_updates <= MAX_INNER_UPDATES:
                return
            self._inner_site = 0
        self.anchor, self.listening = site, True

    def _opens_turn(self, kind: int, site: Site, who: int, now: float) -> bool:
        opens = self._turns.opens(kind, site, who, now)
        self.anchor, self.complete = self._turns.anchor, self._turns.complete
        if kind == BACKWARD and who and self._learning_since is None:
            self._learning_since = self._turns.turn_start(site) or now
            self.log.provisional = True
        return opens

    def _start_training(self, site: Site, now: float) -> None:
        since = self._learning_since or self._turns.turn_start(site) or now
        since = self.log.step_start_at(since)
        self.log.drop_before(since)
        self.log.join(since, now)
        self.log.provisional = False
        self.training, self.description = True, "cycles of optimizer updates"

    def _continues_cycle(self, site: Site, last: Site) -> bool:
        """One loop over several models, each with its own optimizer, is one step."""
        return not self._optimizers and not self._fetched and site.compare(last) == 0

    def _notice_inner_loop(self, site: Site, last: Site, optimizer: int, now: float) -> None:
        """A few updates in an inner loop and then another optimizer's make one cycle."""
        if not 1 < self._run_length <= MAX_INNER_UPDATES or last.key == self._inner_site:
            return
        mine, theirs = site.loops(), last.loops()
        encloses = 0 < len(mine) < len(theirs) and theirs[: len(mine)] == mine
        if encloses and len(self._optimizers) == 1 and optimizer not in self._optimizers:
            self._inner_site = last.key
            self.log.join(self._run_start, now)


def _in_other_loop(site: Site, anchor: Site) -> bool:
    mine, theirs = site.loops(), anchor.loops()
    return not site.shares_loop(anchor) or (mine[-1] not in theirs and theirs[-1] not in mine)
