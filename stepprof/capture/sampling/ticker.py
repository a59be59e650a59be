"""The loop of a sampler's thread, in the training process and in a loader's worker alike."""

import contextlib
import random
from time import perf_counter
from typing import NamedTuple

from stepprof.capture.core.journal import Journal
from stepprof.capture.core.threads.hidden_thread import HiddenThread
from stepprof.capture.sampling.gil.alarm import Alarm
from stepprof.capture.sampling.time_slice import ask_for_short_slice
from stepprof.capture.sampling.timer_slack import TimerSlack

BLIND_S = 0.02  # A thread that waits this long for the GIL has met a call that holds it.


class Tick(NamedTuple):
    due: float
    taken: float
    seconds: float  # The time that a sample taken now stands for.
    was_prompt: bool


class Ticker:
    """Samples are due at ticks that do not depend on when the GIL was got.

    A sample stands for all the ticks since the last one. If the next sleep began only when a
    sample ended, a call that holds the GIL would get its lateness on top of its share.
    """

    def __init__(self, journal: Journal) -> None:
        self._alarm = Alarm(journal)
        self._thread = HiddenThread(self._run)
        self._chance = random.Random().random  # The program's own random state must not move.
        self._began = 0.0
        self._counted = 0.0  # The time up to which samples stand for the run.

    def start(self) -> None:
        self._alarm.prepare()
        self._thread.start()

    def stop(self, timeout: float) -> None:
        self._alarm.cancel()
        self._thread.join(timeout)

    def _run(self) -> None:
        """The thread's body, which calls `_tick_until_stopped`."""
        raise NotImplementedError

    def _interval(self, now: float) -> float:
        """The mean time from a tick at `now` to the next."""
        raise NotImplementedError

    def _on_tick(self, tick: Tick) -> None:
        raise NotImplementedError

    def _before_sleep(self, now: float) -> bool:
        """Whether the next sample may claim the GIL at once."""
        return True

    def _tick_until_stopped(self) -> None:
        alarm, slack = self._alarm, TimerSlack()
        ask_for_short_slice()
        with contextlib.closing(alarm):
            alarm.open()
            self._began = self._counted = perf_counter()
            due = self._tick_after(self._began)
            while True:
                slept_at = perf_counter()
                is_prompt = self._before_sleep(slept_at) and alarm.can_be_prompt
                if slept_at - due > BLIND_S:  # The next sample cannot speak for what ran meanwhile.
                    self._counted = slept_at
                while due <= slept_at:  # A sample taken now would land where the GIL was released.
                    due = self._tick_after(due)
                sleep = alarm.sleep_and_claim_gil if is_prompt else alarm.sleep_plainly
                sleep(due - slept_at)
                if alarm.is_cancelled:
                    return
                now, first, reached = perf_counter(), due, due
                while (due := self._tick_after(due)) <= now:
                    reached = due
                counted, self._counted = self._counted, reached
                if is_prompt:
                    slack.note_wait(now - first, max(now - counted, now - first))
                self._on_tick(Tick(first, now, reached - counted, is_prompt))
                self._thread.stay_unlisted()

    def _tick_after(self, tick: float) -> float:
        return tick + self._interval(tick) * (0.5 + self._chance())
