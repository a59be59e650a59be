"""The background thread: samples stacks, and flushes the file."""

import gc
import random
import sys
import threading
import time
from types import FrameType

from stepprof.capture.recorder import Recorder
from stepprof.capture.sites import Site, Sites
from stepprof.capture.step_log import OTHER

INTERVAL_S = 0.025
MAX_INTERVAL_S = 0.1
STALL_INTERVAL_S = 0.004  # while a step is overdue
FLUSH_INTERVAL_S = 0.5
PAUSE_S = 0.0002  # any less, and this thread has the GIL again before another has woken
OPEN_STEP_S = 1.0
FROZEN_S = 0.04
BUSY_SHARE = 0.1
THREAD_NAME = "stepprof-sampler"


class Sampler:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._sites = Sites(recorder.sites.outer_loops)
        self._jitter = random.Random()  # the program's own random state must not move
        self._stop = threading.Lock()
        self._stop.acquire()
        self._thread = threading.Thread(target=self._run, name=THREAD_NAME, daemon=True)
        self._thread_cpu: dict[int, float] = {}
        self._typical = 0.0
        # Samples in a row at one place are written as one: site, phase, step, time, seconds.
        self._held: tuple[Site, int, float | None, float, float] | None = None
        self._site: Site | None = None

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        if self._stop.locked():
            self._stop.release()
        if self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join(timeout=5)

    def _run(self) -> None:
        try:
            last = next_flush = time.perf_counter()
            while True:
                wait = self._interval(last) * self._jitter.uniform(0.5, 1.5)
                cpu, slept_at = time.process_time(), time.perf_counter()
                if self._stop.acquire(timeout=wait):
                    break
                now = time.perf_counter()
                late = now - slept_at - wait
                self._sample(now, now - last, late)
                if late > FROZEN_S and time.process_time() - cpu < wait + BUSY_SHARE * late:
                    self._recorder.journal.writer.row("frozen", now - late / 2, late)
                last = now
                if now >= next_flush:
                    next_flush = now + FLUSH_INTERVAL_S
                    self._flush(now)
            self._write_held()
            self._note_open_step(time.perf_counter())
        except Exception as error:
            self._recorder.fail(error)

    def _interval(self, now: float) -> float:
        log = self._recorder.log
        if log.index < 64 or not self._typical:
            self._typical = log.typical()
        age = now - (log.start or now)
        if age > 1.5 * self._typical + 0.002:
            return min(max(STALL_INTERVAL_S, age / 50), MAX_INTERVAL_S)
        return min(max(INTERVAL_S, self._typical / 8), MAX_INTERVAL_S)

    def _sample(self, now: float, seconds: float, late: float) -> None:
        recorder = self._recorder
        frames = _current_frames()
        phase, step = recorder.phases.current, recorder.log.start
        anchor, busy = recorder.finder.anchor, recorder.busy
        site = self._site = self._sites.at(frames.pop(recorder.thread, None))
        others_s = self._sample_other_threads(frames, now, seconds, late) if len(frames) > 1 else 0
        del frames
        if step is not None and now - step > 1.5 * self._typical:
            recorder.meters.adapter.note_stall(now, min(seconds, now - step))
        if anchor is not None and phase == OTHER and not busy:
            recorder.edges.note_sample(site, anchor, now, late > FROZEN_S and others_s > late / 2)
        held = self._held
        if held is not None and held[:3] == (site, phase, step):
            seconds += held[4]
        else:
            self._write_held()
        self._held = site, phase, step, now, seconds

    def _sample_other_threads(
        self, frames: dict[int, FrameType], now: float, seconds: float, late: float
    ) -> float:
        """Where the threads that used the CPU are, and the most that one of them used."""
        journal, before, self._thread_cpu = self._recorder.journal, self._thread_cpu, {}
        kind = 2 if late > 0.8 * sys.getswitchinterval() else 1  # late: the GIL was held
        most = 0.0
        for thread in threading.enumerate():
            native = thread.native_id
            if thread is self._thread or native is None or thread.ident not in frames:
                continue
            cpu = self._thread_cpu[native] = thread_cpu_s(native)
            used = min(cpu - before.get(native, 0.0), seconds)
            most = max(most, used)
            if used > BUSY_SHARE * seconds:
                number = journal.stack_number(self._sites.at(frames[thread.ident]))
                journal.writer.row("samples", now - max(late, 0) / 2, number, used, OTHER, kind)
        return most

    def _write_held(self) -> None:
        if self._held is not None:
            site, phase, _, at, seconds = self._held
            journal, self._held = self._recorder.journal, None
            journal.writer.row("samples", at, journal.stack_number(site), seconds, phase, 0)

    def _flush(self, now: float) -> None:
        meters, journal = self._recorder.meters, self._recorder.journal
        self._typical = self._recorder.log.typical()
        self._write_held()
        self._note_open_step(now)
        if meters.host is not None:
            journal.writer.row("machine", now, *meters.host.read_machine())
        clock = meters.clock
        clocks = clock.device.clocks() if clock is not None else None
        if clocks is not None:
            journal.writer.row("clocks", now, *clocks)
        journal.flush(pause=lambda: time.sleep(PAUSE_S))

    def _note_open_step(self, now: float) -> None:
        journal, start = self._recorder.journal, self._recorder.log.start
        if start is not None and now - start > max(OPEN_STEP_S, 2 * self._typical):
            stack = journal.stack_number(self._site)
            journal.writer.note("open_step", start, now - start, stack, time.time())


def _current_frames() -> dict[int, FrameType]:
    # Before 3.12, a collection that starts inside this call can deadlock the interpreter.
    at_risk = sys.version_info < (3, 12) and gc.get_count()[0] + 64 > gc.get_threshold()[0]
    if not (at_risk and gc.isenabled()):
        return sys._current_frames()
    gc.disable()
    try:
        return sys._current_frames()
    finally:
        gc.enable()


def thread_cpu_s(native_id: int) -> float:
    if sys.platform != "linux":
        return 0.0
    try:
        # Linux's clock id for a thread. pthread_getcpuclockid crashes on one that has just ended.
        return time.clock_gettime((~native_id << 3) | 6)
    except OSError:
        return 0.0
