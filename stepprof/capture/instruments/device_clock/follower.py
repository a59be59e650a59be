"""Starts a clock once the program uses a device, and another when it moves to other devices."""

from stepprof.capture.core.events import notify
from stepprof.capture.core.instrument import Core, Instrument
from stepprof.capture.instruments.device_clock.clock import EventClock


class DeviceFollower(Instrument):
    def __init__(self, core: Core) -> None:
        super().__init__(core)
        self._clock: EventClock | None = None
        core.events.review.append(self._review)
        core.events.release.insert(0, self._stop)  # A forked child must not call the driver.

    def _review(self, at: float) -> None:
        core = self._core
        adapter = core.recorder.adapter
        device = adapter.find_device()
        if device is not None and (self._clock is None or self._clock.device is not device):
            self._stop()
            self._clock = EventClock(core, device)
            self._clock.start_step(at)
            core.journal.facts(device=device.name)
            notify(core.events.device, self._clock)

    def _stop(self) -> None:
        clock, self._clock = self._clock, None
        if clock is not None:
            clock.stop()
            notify(self._core.events.device, None)


INSTRUMENT = DeviceFollower
