"""Steps of a training loop: cycles of optimizer updates."""

from typing import NamedTuple

from stepprof.steps.calls import BACKWARD, FETCH, UPDATE, Call, Loop, Place
from stepprof.steps.rule import Rule
from stepprof.steps.starts import Starts

MAX_INNER_UPDATES = 10  # A critic may make so many for one of the generator.


class _TrailingLoop(NamedTuple):
    loop: Loop
    after: int  # The key of the update before it.
    step_start: float
    step_count: int


class UpdateRule(Rule):
    """After an update, a step starts at the first call that stands earlier in the source.

    That is where the loop has come round. A second optimizer, validation and a checkpoint stand
    later, so they stay in the step.
    """

    description = "cycles of optimizer updates"
    learns = True

    def __init__(self, starts: Starts) -> None:
        super().__init__(starts)
        self._optimizers: set[int] = set()  # Those that have updated in this step.
        self._fetched = False
        self._last_update: Place | None = None
        self._previous_cycle: set[int] = set()
        self._previous_start = 0.0
        self._run_start, self._run_length = 0.0, 0  # Of the steps that ended at `_last_update`.
        self._inner_place: int | None = None
        self._inner_updates = 0
        self._trailing: _TrailingLoop | None = None
        self._short_loop, self._turns_left = 0, 0  # A trailing loop that is part of the step.

    def hear(self, call: Call, time: float) -> bool:
        opens = self.anchor is not None and self._opens(call, self.anchor, time)
        if call.kind == UPDATE:
            self._note_update(call.place, call.owner, time)
        return opens

    def _opens(self, call: Call, anchor: Place, time: float) -> bool:
        kind, place = call.kind, call.place
        if kind == UPDATE and call.owner not in self._optimizers:
            return False
        if place.compare(anchor) > 0 and not (kind == BACKWARD and _in_other_loop(place, anchor)):
            return False
        self.anchor = None
        if self._turns_left:
            if self._short_loop in place.loops:
                self._turns_left -= 1
                return False
            self._turns_left = 0
        self._previous_cycle, self._optimizers = self._optimizers, set()
        self._previous_start = self._step_start(time)
        self._fetched, self._inner_updates, self.complete = kind == FETCH, 0, False
        self.starts.add(time, anchor)
        return True

    def _note_update(self, place: Place, optimizer: int, time: float) -> None:
        last = self._last_update
        if last is not None and place.key != last.key:
            self._notice_inner_loop(place, last, optimizer)
            self._notice_trailing_loop(place, last, optimizer, time)
            self._run_length = 0
        if last and optimizer not in self._previous_cycle and self._continues_cycle(place, last):
            self.starts.join(self._previous_start)
            self._optimizers |= self._previous_cycle
        if not self._run_length:
            self._run_start = self._step_start(time)
        self._run_length += 1
        self._optimizers.add(optimizer)
        self._last_update, self.complete = place, True
        if place.key == self._inner_place:
            self._inner_updates += 1
            if self._inner_updates <= MAX_INNER_UPDATES:
                return
            self._inner_place = None
        self.anchor = place

    def _step_start(self, default: float) -> float:
        return default if self.starts.current is None else self.starts.current

    def _continues_cycle(self, place: Place, last: Place) -> bool:
        """One loop over several models, each with its own optimizer, is one step."""
        return not self._optimizers and not self._fetched and place.compare(last) == 0

    def _notice_inner_loop(self, place: Place, last: Place, optimizer: int) -> None:
        """A few updates in an inner loop and then another optimizer's make one cycle."""
        if not 1 < self._run_length <= MAX_INNER_UPDATES or last.key == self._inner_place:
            return
        is_other = len(self._optimizers) == 1 and optimizer not in self._optimizers
        if is_other and _inner_loop(place, last):
            self._inner_place = last.key
            self.starts.join(self._run_start)

    def _notice_trailing_loop(self, place: Place, last: Place, optimizer: int, time: float) -> None:
        """So do one update and then a few of other optimizers, as of an actor after its critic."""
        trailing, start = self._trailing, self._step_start(time)
        if trailing is not None and trailing.after == place.key:
            self._trailing = None
            is_short = len(self.starts) - trailing.step_count <= MAX_INNER_UPDATES
            self._short_loop = trailing.loop if is_short else 0
            if is_short:
                self.starts.join(trailing.step_start, start)
        elif self._optimizers - {optimizer} and (loop := _inner_loop(last, place)):
            self._trailing = _TrailingLoop(loop, last.key, start, len(self.starts))
            self._turns_left = MAX_INNER_UPDATES if loop == self._short_loop else 0


def _inner_loop(outer: Place, inner: Place) -> Loop | None:
    """The loop that holds `inner` and stands beside `outer`, inside one that holds both."""
    mine, theirs = outer.loops, inner.loops
    encloses = 0 < len(mine) < len(theirs) and theirs[: len(mine)] == mine
    return theirs[len(mine)] if encloses else None


def _in_other_loop(place: Place, anchor: Place) -> bool:
    mine, theirs = place.loops, anchor.loops
    return not place.shares_loop(anchor) or (mine[-1] not in theirs and theirs[-1] not in mine)
