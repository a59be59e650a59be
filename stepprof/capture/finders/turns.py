"""Steps of a program with no optimizer: the turns of its main loop."""

from dataclasses import dataclass, field

from stepprof.capture.finders.base import Finder
from stepprof.capture.sites import Loop, Site
from stepprof.capture.step_log import DATA, OTHER, StepLog

NO_LOOP = 0
TURNS_TO_CLAIM = 4
# An inner loop this long and this dominant is the main one, like a sampler's inside a loop over
# prompts. A shorter one is a part of the step, like the guidance passes of one sampling step.
LONG_INNER_TURNS = 16
DOMINANT_SHARE = 0.8
MAX_REMEMBERED = 4096


@dataclass(eq=False)
class _LoopState:
    turn_start: float
    first_call: float | None  # until its first turn has ended
    seen: set[int] = field(default_factory=set)  # the calls of this turn
    turns: list[tuple[float, float]] = field(default_factory=list)
    claimed: bool = False  # its inner loops are parts of its steps
    reads_loader: bool = False
    inner_turns: int = 0
    inner_s: float = 0.0


class TurnFinder(Finder):
    """A loop has turned when it makes a call that it has already made in this turn."""

    description = "turns of the loop that calls the model"
    listening = True

    def __init__(self, log: StepLog) -> None:
        super().__init__(log)
        self._loops: dict[Loop, _LoopState] = {}
        self._first_calls: dict[Loop, float] = {}  # those of its inner loops included
        self._previous: tuple[Loop, ...] = ()
        self._in_loop_yet = False
        self._saw_model = False

    def turn_start(self, site: Site) -> float | None:
        states = [self._loops[loop] for loop in site.loops() if loop in self._loops]
        return states[-1].turn_start if states else self.log.start

    def opens(self, kind: int, site: Site, who: int, now: float) -> bool:
        if kind == OTHER:
            return False
        # A progress bar's generator is a loop round the loader, but not the user's.
        loops = site.loops(in_generators=kind != DATA) or (NO_LOOP,)
        call = site.key if kind == DATA else hash((site.key, site.offset, who))
        opens = self._advance(loops, call, kind == DATA, now)
        self._previous = loops
        if loops != (NO_LOOP,) or opens:
            self.anchor = site
        self._saw_model |= kind != DATA
        self.complete = kind != DATA or not self._saw_model or (self.complete and not opens)
        return opens

    def _advance(self, loops: tuple[Loop, ...], call: int, fetch: bool, now: float) -> bool:
        if len(self._first_calls) > MAX_REMEMBERED:
            self._loops.clear()
            self._first_calls.clear()
        outer = [self._loops[loop] for loop in loops[:-1] if loop in self._loops]
        state = self._loops.get(loops[-1]) or self._add_loop(loops, now)
        if fetch and loops != (NO_LOOP,) and not state.reads_loader:
            state.reads_loader = state.claimed = True
        if not state.reads_loader and any(each.claimed for each in outer):
            return False
        if call in state.seen:
            return self._turn(state, outer, call, now)
        if not state.seen:  # entered anew, so its last turn ended with the enclosing loop's
            state.turn_start = now
        if len(state.seen) < MAX_REMEMBERED:
            state.seen.add(call)
        if loops == (NO_LOOP,):
            return self.log.start is None
        if not self._in_loop_yet:
            self._in_loop_yet = True
            self.log.drop_before(now)
            return True
        return loops[-1] not in self._previous and self._previous[-1] not in loops

    def _add_loop(self, loops: tuple[Loop, ...], now: float) -> _LoopState:
        for loop in loops:
            self._first_calls.setdefault(loop, now)
        state = self._loops[loops[-1]] = _LoopState(now, self._first_calls[loops[-1]])
        return state

    def _turn(self, state: _LoopState, outer: list[_LoopState], call: int, now: float) -> bool:
        began, state.turn_start, state.seen = state.turn_start, now, {call}
        whole_since, state.first_call = state.first_call or began, None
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
                self.log.join(since, until)
        return True
