"""Steps of a training loop: cycles of optimizer updates."""

from typing import NamedTuple

from stepprof.capture.finders.base import Finder
from stepprof.capture.finders.turns import TurnFinder
from stepprof.capture.sites import Loop, Site
from stepprof.capture.step_log import BACKWARD, DATA, OPTIMIZER, StepLog

MAX_INNER_UPDATES = 10  # a critic's updates for one of the generator


class _TrailingLoop(NamedTuple):
    loop: Loop
    after: int  # the key of the update before it
    step_start: float
    step_index: int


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
        self._trailing: _TrailingLoop | None = None
        self._short_loop, self._turns_left = 0, 0  # a trailing loop that is part of the step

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
        if self._turns_left:
            if self._short_loop in site.loops():
                self._turns_left -= 1
                self.anchor, self.listening = None, False
                return False
            self._turns_left = 0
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
            self._notice_trailing_loop(site, last, optimizer, now)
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
        is_other = len(self._optimizers) == 1 and optimizer not in self._optimizers
        if is_other and _inner_loop(site, last):
            self._inner_site = last.key
            self.log.join(self._run_start, now)

    def _notice_trailing_loop(self, site: Site, last: Site, optimizer: int, now: float) -> None:
        """So do one update and then a few of other optimizers, as of an actor after its critic."""
        trailing, start = self._trailing, self.log.start or now
        if trailing is not None and trailing.after == site.key:
            self._trailing = None
            is_short = self.log.index - trailing.step_index <= MAX_INNER_UPDATES
            self._short_loop = trailing.loop if is_short else 0
            if is_short:
                self.log.join(trailing.step_start, start)
        elif self._optimizers - {optimizer} and (loop := _inner_loop(last, site)):
            self._trailing = _TrailingLoop(loop, last.key, start, self.log.index)
            self._turns_left = MAX_INNER_UPDATES if loop == self._short_loop else 0


def _inner_loop(outer: Site, inner: Site) -> Loop | None:
    """The loop that holds `inner` and stands beside `outer`, in one round both."""
    mine, theirs = outer.loops(), inner.loops()
    encloses = 0 < len(mine) < len(theirs) and theirs[: len(mine)] == mine
    return theirs[len(mine)] if encloses else None


def _in_other_loop(site: Site, anchor: Site) -> bool:
    mine, theirs = site.loops(), anchor.loops()
    return not site.shares_loop(anchor) or (mine[-1] not in theirs and theirs[-1] not in mine)
