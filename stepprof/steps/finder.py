"""Hears a program's calls in order, and keeps track of where its steps start.

Capture runs it as the calls are made, for what cannot wait. `cut` runs it again, and that is final.
"""

from stepprof.steps import calls
from stepprof.steps.calls import Call, Place
from stepprof.steps.loop_rule import LoopRule, names_a_line
from stepprof.steps.marks import (
    CALLED_MODEL,
    IDLE,
    LEARNED,
    AnnouncedRule,
    BoundaryRule,
    NamedRule,
    describe_step_on,
    is_update_named,
)
from stepprof.steps.rule import Rule
from stepprof.steps.starts import Starts
from stepprof.steps.turns import TurnRule
from stepprof.steps.updates import UpdateRule

# After so many steps of the same calls, a rule's answers repeat. None counts further than this.
SETTLED_STEPS = 20


class StepFinder:
    """Until the first update, steps are turns of the loop. Marks take over from both rules.

    `step_on` names what a step is. With `is_marked`, the run was told that name, and has marked
    the calls of a module or a function itself.
    """

    def __init__(self, step_on: str | None = None, is_marked: bool = True) -> None:
        self.starts = Starts()
        self.step_on = step_on
        self.has_named_update = False
        self.rule: Rule = TurnRule(self.starts)
        if step_on is not None and names_a_line(step_on):
            self.rule = LoopRule(self.starts, step_on)
        elif step_on is not None:
            self.rule = NamedRule(self.starts, step_on, kinds_only=is_marked)

    @property
    def is_guessing(self) -> bool:
        return type(self.rule) in (TurnRule, UpdateRule)

    @property
    def yields_to_trainers(self) -> bool:
        """Steps that the user marks come first."""
        return self.is_guessing or type(self.rule) is AnnouncedRule

    @property
    def may_join_steps(self) -> bool:
        """Micro-batches look like steps until the first update."""
        return type(self.rule) is TurnRule and self.rule.learning_since is not None

    @property
    def awaits_update(self) -> bool:
        """The turns so far are steps only if no optimizer ever updates."""
        return type(self.rule) is TurnRule

    @property
    def has_seen_model(self) -> bool:
        return type(self.rule) is not TurnRule or self.rule.saw_model

    def hear(self, call: Call, time: float, value: float = 0.0) -> bool:
        """True if a step starts at `time`. What runs inside an update is not to be passed."""
        rule = self.rule
        if call.kind >= calls.ITEM:
            return self._hear_mark(call, time, value)
        opens = rule.hear(call, time)
        if call.kind == calls.UPDATE and type(rule) is TurnRule:
            self._start_training(rule, call, time)
        return opens

    def hear_end_of_update(self, call: Call, time: float) -> bool:
        """Only `step_on` can make this a boundary."""
        if self.step_on is None or not is_update_named(call, self.step_on):
            return False
        self.has_named_update = True
        first = self.rule.first_call if type(self.rule) is NamedRule else None
        entered = time if first is None else first
        return self._cross(describe_step_on(self.step_on), call.place, time, entered)

    def _start_training(self, turns: TurnRule, call: Call, time: float) -> None:
        candidates = turns.learning_since, turns.turn_start(call.place), time
        since = self.starts.start_of_step_at(next(each for each in candidates if each is not None))
        self.starts.drop_before(since)
        self.starts.join(since)
        self.rule = UpdateRule(self.starts)
        self.rule.hear(call, time)

    def _hear_mark(self, call: Call, time: float, value: float) -> bool:
        kind, starts = call.kind, self.starts
        if kind == calls.BOUNDARY:
            return self._cross(call.name, call.place, time, value)
        if kind in (calls.ITEM, calls.MARK):
            if type(self.rule) is not Rule or self.rule.description != call.name:
                self._take_over(Rule(starts, call.name))
                starts.drop_before(time)
            self.rule.anchor = call.place if kind == calls.MARK else None
            self.rule.complete = True
            starts.add(time, self.rule.anchor)
            return True
        is_announced = type(self.rule) is AnnouncedRule
        if kind == calls.TRAINER or (kind == calls.NUMBERED and not is_announced):
            is_announced = self._yield_to_trainer(call.name, time)
        if is_announced and kind == calls.NUMBERED:
            self.rule.complete = False
            starts.add(time)
            return True
        if is_announced and kind == calls.DONE:
            self.rule.complete = True
        elif is_announced and kind == calls.PAUSE:
            self._pause()
        return False

    def _yield_to_trainer(self, description: str, time: float) -> bool:
        if not self.yields_to_trainers:
            return False
        self._pause()
        if not self.rule.learns:
            self.starts.drop_before(time)
        self.rule = AnnouncedRule(self.starts, description)
        return True

    def _pause(self) -> None:
        if self.starts.current is not None and not self.rule.complete:
            self.starts.drop_last()
        self.starts.current = None

    def _cross(self, description: str, place: Place, time: float, entered: float) -> bool:
        found, starts = self.rule, self.starts
        if not isinstance(found, BoundaryRule):
            activity = LEARNED if found.learns else CALLED_MODEL if found.complete else IDLE
            self._take_over(BoundaryRule(starts, description, activity))
            if not starts.times:
                starts.add(entered)
            starts.join(starts.times[0])
            starts.current = starts.times[0]
        assert isinstance(self.rule, BoundaryRule)
        self.rule.cross(place, time)
        return True

    def _take_over(self, rule: Rule) -> None:
        rule.learns = self.rule.learns
        self.rule = rule
