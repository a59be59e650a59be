"""`--sync-each-step`: waits for queued work at each edge of a span."""

from stepprof.capture.core.device import DeviceClock
from stepprof.capture.core.instrument import Core, Instrument


class SyncEachStep(Instrument):
    def __init__(self, core: Core) -> None:
        self._recorder = core.recorder
        self._clock: DeviceClock | None = None
        core.journal.facts(sync_each_step=core.options.sync_each_step)
        if core.options.sync_each_step:
            core.events.device.append(self._follow_device)
            core.events.before_edge.append(self._wait)

    def _follow_device(self, clock: DeviceClock | None) -> None:
        self._clock = clock

    def _wait(self) -> None:
        if self._clock is not None:
            self._clock.synchronize()
        adapter = self._recorder.adapter
        adapter.drain_own_queue()


INSTRUMENT = SyncEachStep
