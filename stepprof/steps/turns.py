"""Steps of a program with no optimizer: the turns of its main loop."""

from collections.abc import Hashable

from stepprof.steps.calls import (
    ACCUMULATES,
    BACKWARD,
    FETCH,
    FORWARD,
    LEARNING,
    PHASE,
    VALIDATION,
    Call,
    Loop,
    Place,
)
from stepprof.steps.rule import Rule
from stepprof.steps.starts import Starts

NO_LOOP = 0
TURNS_TO_CLAIM = 4
# An inner loop this long and this dominant is the main one, like a sampler's inside a loop over
# prompts. A shorter one is a part of the step, like the guidance passes of one sampling step.
LONG_INNER_TURNS = 16
DOMINANT_SHARE = 0.8
MAX_REMEMBERED = 4096


class _LoopState:
    def __init__(self, turn_start: float, first_call: float) -> None:
        self.turn_start = turn_start
        self.first_call: float | None = first_call  # It is None once the first turn has ended.
        self.seen: set[Hashable] = set()  # The calls of this turn.
        self.turns: list[tuple[float, float]] = []
        self.claimed = False  # Its inner loops are parts of its steps.
        self.reads_loader = False
        self.inner_turns = 0
        self.inner_s = 0.0


def _line_of(call: Call) -> Hashable:
    """Python moves a call of `next` to another offset once it has run a few times."""
    return call.place.key if call.kind == FETCH else call


class TurnRule(Rule):
    """A loop has turned when it makes a call that it has already made in this turn.

    A loop that keeps running a backward pass trains, with updates written by hand or by a library
    such as Keras. The turns of a loop beside it that only calls the model are then no steps.
    """

    description = "turns of the loop that calls the model"

    def __init__(self, starts: Starts) -> None:
        super().__init__(starts)
        self._loops: dict[Loop, _LoopState] = {}
        self._first_calls: dict[Loop, float] = {}  # Those of its inner loops are included.
        self._previous: tuple[Loop, ...] = ()
        self._in_loop_yet = False
        self.saw_model = False
        self.learning_since: float | None = None  # The start of the turn of the first gradient.
        self._learning_loops: set[Loop] = set()
        self._last_heard: dict[Call, float] = {}  # It is kept until the program is seen to learn.
        self._part_of_learning: set[Hashable] = set()

    def turn_start(self, place: Place) -> float | None:
        states = [self._loops[loop] for loop in place.loops if loop in self._loops]
        return states[-1].turn_start if states else self.starts.current

    def hear(self, call: Call, time: float) -> bool:
        kind, place = call.kind, call.place
        if kind == PHASE or (self.learns and self._stands_aside(call)):
            return False
        loops = (place.own_loops if kind == FETCH else place.loops) or (NO_LOOP,)
        key = place.key if kind == FETCH else (place.key, call.offset, call.owner)
        opens = self._advance(loops, key, kind == FETCH, time)
        if opens:
            self.starts.add(time, self.anchor)
        self._previous = loops
        if loops != (NO_LOOP,) or opens:
            self.anchor = place
        self.saw_model |= kind != FETCH
        self.complete = kind != FETCH or not self.saw_model or (self.complete and not opens)
        if kind == BACKWARD and call.role == ACCUMULATES:
            self._note_gradients(call, time)
        if not self.learns and len(self._last_heard) < MAX_REMEMBERED:
            self._last_heard[call] = time
        return opens

    def _note_gradients(self, call: Call, time: float) -> None:
        if self.learning_since is None:
            start = self.turn_start(call.place)
            self.learning_since = time if start is None else start
        if len(self._learning_loops) < MAX_REMEMBERED:
            self._learning_loops.update(call.place.loops)
        if not self.learns and call in self._last_heard and call.place.loops:
            heard = self._last_heard.items()
            self.learns = True
            self._part_of_learning = {
                _line_of(each) for each, at in heard if at >= self.learning_since
            }
            aside = [at for each, at in heard if self._stands_aside(each)]
            if aside:
                self.starts.drop_before(self.starts.start_of_step_at(self.learning_since))

    def _stands_aside(self, call: Call) -> bool:
        if call.kind not in (FETCH, FORWARD) or _line_of(call) in self._part_of_learning:
            return False
        if call.kind == FORWARD and call.role in (LEARNING, VALIDATION):
            return call.role == VALIDATION
        loops = call.place.own_loops if call.kind == FETCH else call.place.loops
        return not loops or loops[-1] not in self._learning_loops

    def _advance(self, loops: tuple[Loop, ...], call: Hashable, fetch: bool, now: float) -> bool:
        if len(self._first_calls) > MAX_REMEMBERED:
            self._loops.clear()
            self._first_calls.clear()
        outer = [self._loops[loop] for loop in loops[:-1] if loop in self._loops]
        state = self._loops.get(loops[-1]) or self._add_loop(loops, now)
        if fetch and loops != (NO_LOOP,) and not state.reads_loader:
            state.reads_loader = state.claimed = True
        if outer and not state.reads_loader and any(each.claimed for each in outer):
            return False
        if call in state.seen:
            return self._turn(state, outer, call, now)
        if not state.seen:  # It is entered anew, so its last turn ended with the enclosing loop's.
            state.turn_start = now
        if len(state.seen) < MAX_REMEMBERED:
            state.seen.add(call)
        if loops == (NO_LOOP,):
            return self.starts.current is None
        if not self._in_loop_yet:
            self._in_loop_yet = True
            self.starts.drop_before(now)
            return True
        return loops[-1] not in self._previous and self._previous[-1] not in loops

    def _add_loop(self, loops: tuple[Loop, ...], now: float) -> _LoopState:
        for loop in loops:
            self._first_calls.setdefault(loop, now)
        state = self._loops[loops[-1]] = _LoopState(now, self._first_calls[loops[-1]])
        return state

    def _turn(self, state: _LoopState, outer: list[_LoopState], call: Hashable, now: float) -> bool:
        began, state.turn_start, state.seen = state.turn_start, now, {call}
        whole_since = began if state.first_call is None else state.first_call
        state.first_call = None
        for each in outer[-1:]:
            each.inner_turns += 1 if not state.reads_loader else LONG_INNER_TURNS
            each.inner_s += now - max(began, each.turn_start)
        inner_leads = state.inner_turns >= LONG_INNER_TURNS and (
            state.inner_s > DOMINANT_SHARE * (now - began)
        )
        had_inner, state.inner_turns, state.inner_s = state.inner_turns, 0, 0.0
        if state.claimed:
            return True
        if inner_leads:
            return False
        if had_inner:
            for other in self._loops.values():
                if other is not state and other not in outer:
                    other.seen.clear()
        state.turns.append((whole_since, now))
        if len(state.turns) >= TURNS_TO_CLAIM:
            state.claimed = True
            for since, until in state.turns:
                self.starts.join(since, until)
        return True
