"""Writes recordings in the real format, on a clock that the test controls."""

import numpy as np

from stepprof.capture.sampling.sampler import FLUSH_INTERVAL_S
from stepprof.recording.old_formats import FORMAT_2_TABLES
from stepprof.recording.writer import Writer
from stepprof.steps import calls

FIRST_CALL = 10_000  # The stacks of the tests are numbered below it.
LOOP, MAIN = 7, 1  # These are the ids of a loop and of a code object.


def new_writer(*arguments):
    """It knows the tables of the usual counters, and takes device time that is booked already."""
    writer = Writer(*arguments)
    writer.declare(FORMAT_2_TABLES)
    return writer


class SpanWriter:
    """Writes spans with the notes that they need, and flushes as often as the sampler does."""

    def __init__(self, writer):
        self._writer, self._calls, self._places = writer, {}, set()
        self._next_flush = 0.0
        self.number = 0  # It is that of the next announced step.

    def span(self, kind, start, end, place=FIRST_CALL, role=0, value=0, shape=0):
        """`place` is a stack's number. In the loop's source, a lower one stands earlier."""
        if place not in self._places:
            self._places.add(place)
            self._writer.note("place", place, [MAIN, place], [LOOP], [0], [LOOP])
        key = kind, place, role
        if key not in self._calls:
            self._calls[key] = FIRST_CALL + len(self._calls)
            names = ["a trainer's steps"] if kind == calls.NUMBERED else []
            self._writer.note("call", self._calls[key], kind, place, kind, role, 0, names)
        self._writer.row("spans", start, end, self._calls[key], shape, value)

    def begin_step(self, time):
        """A trainer's announcements give the step exactly these edges."""
        self.span(calls.NUMBERED, time, time, value=self.number)
        self.number += 1

    def end_step(self, time):
        self.span(calls.DONE, time, time)
        self.span(calls.PAUSE, time, time)
        if time >= self._next_flush:
            self._next_flush = time + FLUSH_INTERVAL_S
            self._writer.flush()


class FakeRun:
    def __init__(self, folder, name="rank0.stepprof", started=0.0, rank=0, world_size=1):
        folder.mkdir(parents=True, exist_ok=True)
        self.path, self.now, self._ids, self._shapes = folder / name, 100.0, 0, 0
        self._noise = np.random.default_rng(0)
        self.writer = new_writer()
        header = {"started": started, "rank": rank, "world_size": world_size, "restart": 0}
        self.writer.open(str(self.path), header)
        self.spans = SpanWriter(self.writer)

    def stack(self, *frames):
        """Each frame is (file, line, function), and optionally its source."""
        numbers = []
        for file, line, function, *source in frames:
            self._ids += 1
            user = "site-packages" not in file
            self.writer.note("frame", self._ids, file, line, function, user, "".join(source))
            numbers.append(self._ids)
        self._ids += 1
        self.writer.note("stack", self._ids, numbers)
        return self._ids

    def step(
        self, *stretches, data=0, starts_loader=False, forward=0, size=0, is_new_shape=False,
        evaluations=(), own=0,
    ):  # fmt: skip
        """Each stretch is (stack, seconds), with 2% of noise.

        The step begins with `data` and `forward` seconds. The stretches at the stacks in
        `evaluations` are passes in eval mode.
        """
        start, span = self.now, self.spans.span
        self.spans.begin_step(start)
        if data:
            span(calls.FETCH, start, start + data, role=calls.ITER if starts_loader else calls.NEXT,
                 value=2 * starts_loader)  # fmt: skip
        self._shapes += is_new_shape
        shape = self._shapes if is_new_shape else 0
        span(calls.FORWARD, start + data, start + data + forward, value=size, shape=shape)
        for stack, seconds in stretches:
            seconds *= 1 + 0.02 * self._noise.standard_normal()
            self.writer.row("samples", self.now + seconds / 2, stack, seconds, calls.OTHER, 0)
            if stack in evaluations:
                span(calls.FORWARD, self.now, self.now + seconds, stack, calls.VALIDATION)
            self.now += seconds
        if own:
            self.writer.row("tracing", (start + self.now) / 2, own)
        self.spans.end_step(self.now)

    def device_work(self, start, busy_s):
        """The device was caught up at `start`, and has worked so long in forward passes since."""
        self.writer.row("device_work", start, 0, self.now - start, busy_s, busy_s, calls.FORWARD)
        self.writer.row("device_work", self.now, 0, 0, 0, 0, calls.OTHER)

    def finish(self):
        self.writer.note("end", self.now)
        self.writer.flush()
        self.writer.close()
        return self.path
