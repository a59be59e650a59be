"""The background thread: samples stacks, and has the file written twice a second."""

import contextlib
import random
import time
from collections.abc import Callable
from typing import Any, TypeVar

from stepprof.capture import collector_pause, hidden_thread, thread_stacks
from stepprof.capture.alarm import Alarm
from stepprof.capture.file_thread import FileThread
from stepprof.capture.hidden_thread import HiddenThread
from stepprof.capture.other_threads import OtherThreads, sleeps_of_this_thread
from stepprof.capture.patches import Patches
from stepprof.capture.recorder import Recorder
from stepprof.capture.sites import Site, Sites
from stepprof.capture.standstills import FROZEN_S, Standstills
from stepprof.capture.time_slice import ask_for_short_slice
from stepprof.capture.timer_slack import TimerSlack
from stepprof.steps.calls import OTHER

INTERVAL_S = 0.025
MAX_INTERVAL_S = 0.1
EARLY_INTERVAL_S = 0.003  # a short run needs its samples too
EARLY_S = 15.0  # the interval grows with the square of the run's age, until this age
STALL_INTERVAL_S = 0.004  # while a step is overdue
FLUSH_INTERVAL_S = 0.5
OPEN_STEP_S = 1.0
BLIND_S = 0.02  # A flush that waits this long for the GIL has met a call that holds it.
GAP_S = 0.002  # A shorter time between two spans cannot move a step's edge by much.

Result = TypeVar("Result")


class Sampler:
    def __init__(self, recorder: Recorder, file: FileThread) -> None:
        self._recorder, self._file = recorder, file
        self._may_read_stacks = True
        self._sites = Sites(recorder.sites.outer_loops)
        self._jitter = random.Random()  # the program's own random state must not move
        self._alarm = Alarm(recorder.journal)
        self._thread = HiddenThread(self._run)
        self._others = OtherThreads()
        self._standstills = Standstills(recorder.journal.writer)
        self._has_company = False  # the program has more threads than the one that trains
        self._began = self._sampled_at = self._typical = 0.0
        # Samples in a row at one place, with no span's end between them, are written as one:
        # the site, the phase, the last such end, the time and the seconds.
        self._held: tuple[Site, int, float, float, float] | None = None
        self._site: Site | None = None
        self._holding_s = 0.0  # How long samples have held the GIL.
        self._counted = 0.0  # The time up to which samples stand for the run.
        self._looked_at = 0.0  # When this thread last knew that it had missed no stall.

    def attach(self, patches: Patches) -> None:
        """Called before the program runs. Undoing the patches also cleans up after a fork."""
        self._alarm.attach(patches)

    def start(self) -> None:
        self._alarm.prepare()
        self._thread.start()

    def stop(self) -> None:
        self._alarm.cancel()
        self._thread.join(timeout=5)
        self._note_cost(time.perf_counter())

    def _run(self) -> None:
        try:
            ask_for_short_slice()
            with contextlib.closing(self._alarm):
                self._alarm.open()
                self._sample_until_stopped()
            self._write_held()
            self._note_open_step(time.perf_counter())
        except Exception as error:
            self._recorder.fail(error)

    def _sample_until_stopped(self) -> None:
        """Samples are due at ticks that do not depend on when the GIL was got.

        A sample stands for all the ticks since the last one. If the next sleep began only when a
        sample ended, a call that holds the GIL would get its lateness on top of its share.
        """
        alarm, slack, clock = self._alarm, TimerSlack(), time.perf_counter
        self._counted = next_flush = self._began = self._sampled_at = self._looked_at = clock()
        self._standstills.read_cpu(self._looked_at)
        due = self._tick_after(self._counted)
        while True:
            is_prompt = alarm.can_be_prompt and not self._others.may_compete
            sleeps = sleeps_of_this_thread() if self._has_company else None
            slept_at = clock()
            self._standstills.note_delay(self._looked_at, slept_at)
            self._standstills.read_cpu(slept_at)
            if slept_at - due > BLIND_S:  # The next sample cannot speak for what ran meanwhile.
                self._counted = slept_at
            while due <= slept_at:  # a sample taken now would land where the GIL was released
                due = self._tick_after(due)
            if is_prompt:
                alarm.sleep_and_claim_gil(due - slept_at)
            else:
                alarm.sleep_plainly(due - slept_at)
            if alarm.is_cancelled:
                return
            now, asked_at = clock(), due
            self._looked_at = now
            waited_for_gil = sleeps is not None and sleeps_of_this_thread() > sleeps + 1
            reached, due = due, self._tick_after(due)
            while due <= now:
                reached, due = due, self._tick_after(due)
            self._sample(asked_at, now, reached - self._counted, waited_for_gil, is_prompt)
            self._holding_s += clock() - now
            late = now - asked_at
            if is_prompt:
                slack.note_wait(late, max(now - self._counted, late))
            self._counted = reached
            self._standstills.note_delay(asked_at, now)
            if now >= next_flush:
                next_flush = now + FLUSH_INTERVAL_S
                self._flush(now)
            self._thread.stay_unlisted()
            self._sample_if_held_up()

    def _tick_after(self, tick: float) -> float:
        return tick + self._interval(tick) * (0.5 + self._jitter.random())

    def _interval(self, now: float) -> float:
        steps = self._recorder.steps
        if steps.index < 64 or not self._typical:
            self._typical = steps.typical()
        usual = INTERVAL_S
        if not self._others.held_gil:  # where threads compete, each sample delays a turn
            usual = max(EARLY_INTERVAL_S, usual * min((now - self._began) / EARLY_S, 1.0) ** 2)
        age = now - (steps.start or now)
        if age > 1.5 * self._typical + 0.002:
            # While calls go on, as in a long evaluation, the rate falls only to the usual one.
            slower = max(min(age / 50, usual), (now - self._recorder.last_end) / 50)
            return min(max(min(STALL_INTERVAL_S, usual), min(slower, age / 50)), MAX_INTERVAL_S)
        return min(max(usual, self._typical / 8), MAX_INTERVAL_S)

    def _sample(
        self, asked_at: float, now: float, seconds: float, waited_for_gil: bool, was_prompt: bool
    ) -> None:
        recorder, others, late = self._recorder, self._others, now - asked_at
        if not self._can_read_stacks():
            return
        phase, step = recorder.phase, recorder.steps.start
        is_in_gap = phase == OTHER and not recorder.busy and now - recorder.last_end > GAP_S
        site = self._site = self._sites.of_thread(recorder.thread)
        company = set(thread_stacks.running_threads()) - hidden_thread.idents - {recorder.thread}
        self._has_company = bool(company)
        if self._has_company:
            switch_us = max(self._alarm.switch_interval.microseconds, 1)
            others.read(company, recorder.thread, now - self._sampled_at)
            others.judge(now, late * 1e6 / switch_us, waited_for_gil, was_prompt)
            self._write_busy_threads(now - max(late, 0) / 2)
        else:
            others.note_none()
        self._sampled_at = now
        if step is not None and now - step > 1.5 * self._typical:
            recorder.meters.adapter.note_stall(now, min(seconds, now - step))
        if is_in_gap:
            self._note_sighting(site, now, late > FROZEN_S and others.most_s > late / 2)
        held = self._held
        if held is not None and held[:3] == (site, phase, recorder.last_end):
            seconds += held[4]
        else:
            self._write_held()
        self._held = site, phase, recorder.last_end, now, seconds
        recorder.meters.collections.note_sample(site, recorder.thread, asked_at, now)

    def _can_read_stacks(self) -> bool:
        """Once it has been unsafe it stays so, since an interpreter can appear at any moment."""
        if self._may_read_stacks and (reason := thread_stacks.why_unsafe()) is not None:
            self._may_read_stacks = False
            self._recorder.journal.skip(thread_stacks.SKIPPED_CHECK, reason)
        return self._may_read_stacks

    def _note_sighting(self, site: Site, now: float, is_stale: bool) -> None:
        """Where no span runs, only samples show whether the loop has come round."""
        journal = self._recorder.journal
        journal.writer.row("sightings", now, journal.place_number(site), is_stale)

    def _write_busy_threads(self, at: float) -> None:
        journal, kind = self._recorder.journal, 2 if self._others.held_gil else 1
        for ident, used in self._others.busy.items():
            number = journal.stack_number(self._sites.of_thread(ident))
            journal.writer.row("samples", at, number, used, OTHER, kind)

    def _write_held(self) -> None:
        if self._held is not None:
            site, phase, _, at, seconds = self._held
            journal, self._held = self._recorder.journal, None
            journal.writer.row("samples", at, journal.stack_number(site), seconds, phase, 0)

    def _flush(self, now: float) -> None:
        meters, journal = self._recorder.meters, self._recorder.journal
        self._typical = self._recorder.steps.typical()
        self._write_held()
        self._note_open_step(now)
        self._note_cost(now)
        if meters.host is not None:
            journal.writer.row("machine", now, *meters.host.read_machine(self._watch))
        clock = meters.clock
        clocks = clock.device.clocks() if clock is not None else None
        if clocks is not None:
            journal.writer.row("clocks", now, *clocks)
        self._file.write_soon()

    def _watch(self, call: Callable[..., Result], *arguments: Any) -> Result:
        """Make a call that releases the GIL once, and sample a stall that begins meanwhile.

        If the training thread then holds the GIL for long, this thread gets it back on that line.
        """
        self._sample_if_held_up()
        result = collector_pause.rest(call, *arguments)
        self._sample_if_held_up()
        return result

    def _sample_if_held_up(self) -> None:
        """The GIL may also be taken from this thread unasked, in the middle of its own work."""
        began, now = self._looked_at, time.perf_counter()
        self._looked_at = now
        if now - max(began, self._recorder.last_end) > max(BLIND_S, (now - began) / 2):
            self._sample(began, now, now - began, waited_for_gil=False, was_prompt=False)
            self._counted = now
        self._standstills.note_delay(began, now)

    def _note_cost(self, now: float) -> None:
        recorder = self._recorder
        recorder.journal.writer.row("cost", now, recorder.hooks_s + self._holding_s)

    def _note_open_step(self, now: float) -> None:
        journal, start = self._recorder.journal, self._recorder.steps.start
        if start is not None and now - start > max(OPEN_STEP_S, 2 * self._typical):
            stack = journal.stack_number(self._site)
            journal.writer.note("open_step", start, now - start, stack, time.time())
