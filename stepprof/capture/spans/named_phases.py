"""The spans of `stepprof.phase`."""

import sys
from time import perf_counter

from stepprof.capture.core.events import Ending, begin, end, notify
from stepprof.capture.core.instrument import Core
from stepprof.capture.core.live_calls import LiveCall
from stepprof.recording.format import MAX_PHASE_NAMES, MORE_PHASES
from stepprof.steps.calls import NESTED, PHASE

OpenPhase = tuple[LiveCall, float, list[Ending]]


class NamedPhases:
    def __init__(self, core: Core) -> None:
        self._core, self._recorder = core, core.recorder
        self._names: set[str] = set()

    def enter(self, name: str) -> OpenPhase | None:
        recorder, now = self._recorder, perf_counter()
        if recorder.is_off or not recorder.on_thread():
            return None
        role = NESTED if recorder.is_busy or recorder.is_updating else 0
        call = self._core.calls.at(sys._getframe(1), PHASE, 0, role, self._fold(name))
        recorder.announce(call, now)
        return call, now, begin(self._core.events.named_phase, name)

    def leave(self, phase: OpenPhase) -> None:
        if not self._recorder.is_off:
            call, began, endings = phase
            notify(self._core.events.before_edge)
            self._recorder.write(call, began, perf_counter())
            end(endings)

    def _fold(self, name: str) -> str:
        if name not in self._names and len(self._names) >= MAX_PHASE_NAMES:
            reason = f'only {MAX_PHASE_NAMES} names are kept, and the rest are "{MORE_PHASES}"'
            self._core.journal.skip("some named phases", reason)
            return MORE_PHASES
        self._names.add(name)
        return name
