"""The spans of `stepprof.phase`."""

import sys
from time import perf_counter

from stepprof.capture.live_calls import LiveCall
from stepprof.capture.recorder import Recorder
from stepprof.recording.format import MAX_PHASE_NAMES, MORE_PHASES
from stepprof.steps.calls import NESTED, PHASE

OpenPhase = tuple[LiveCall, float]


class NamedPhases:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._names: set[str] = set()

    def enter(self, name: str) -> OpenPhase | None:
        recorder, now = self._recorder, perf_counter()
        if recorder.off or not recorder.on_thread():
            return None
        call = recorder.calls.at(
            sys._getframe(1),
            PHASE,
            0,
            NESTED * (recorder.busy or recorder.updating),
            self._fold(name),
        )
        recorder.announce(call, now)
        if recorder.meters.follows_phases:
            recorder.meters.open_named(name)
        return call, now

    def leave(self, phase: OpenPhase) -> None:
        recorder = self._recorder
        if recorder.off:
            return
        if recorder.options.sync_each_step:
            recorder.meters.synchronize(recorder.phase)
        recorder.write(*phase, perf_counter())
        if recorder.meters.follows_phases:
            recorder.meters.close_named()

    def _fold(self, name: str) -> str:
        if name not in self._names and len(self._names) >= MAX_PHASE_NAMES:
            reason = f'only {MAX_PHASE_NAMES} names are kept, and the rest are "{MORE_PHASES}"'
            self._recorder.journal.skip("some named phases", reason)
            return MORE_PHASES
        self._names.add(name)
        return name
