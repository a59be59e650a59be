"""Waiting and losing, on a fake clock and a fake stream."""

from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest

from stepprof.capture.core.events import Events
from stepprof.capture.instruments.device_clock import clock, reader, sketches
from stepprof.recording.device_counters import device_counters
from stepprof.recording.device_events import with_device_time_booked
from stepprof.recording.records import Contents
from stepprof.steps.calls import BACKWARD, FORWARD, OTHER, UPDATE


class Stream:
    def __init__(self, monkeypatch, rate=1.0):
        self.now = self.busy_until = self.last_end = 10.0
        self.rate, self.rows, self.starts = rate, [], []
        self.events_made = self.events_recorded = self.readings = 0
        fake_time = SimpleNamespace(perf_counter=lambda: self.now, sleep=self.host)
        monkeypatch.setattr(clock, "time", fake_time)
        for module in (reader, sketches):
            monkeypatch.setattr(module, "perf_counter", fake_time.perf_counter)
        self.contents, self.events = Contents({"tables": {}}), Events()
        journal = SimpleNamespace(
            queue_of=lambda _: self.rows,
            note=lambda kind, *values: self.contents.notes[kind].append(values),
        )
        core = Mock(events=self.events, journal=journal)
        core.recorder.phase, core.options.sync_each_step = OTHER, False
        self.clock = clock.EventClock(core, self)
        self.calls = {phase: SimpleNamespace(precedes_gap=True) for phase in range(OTHER)}

    def record(self, spare):
        self.events_made += spare is None
        self.events_recorded += 1
        done = max(self.now, self.busy_until)
        return SimpleNamespace(
            done=done,
            query=lambda: done <= self.now,
            elapsed_time=lambda end: (end.done - done) * 1e3 * self.rate,
        )

    def ask(self, question):
        self.readings += 1
        question()
        return True

    def host(self, seconds):
        self.now += seconds

    def queue(self, seconds):
        self.busy_until = max(self.busy_until, self.now) + seconds

    def step(self, device_s, host_s=0.0):
        self.starts.append(self.now)
        self.clock.start_step(self.now)
        self.phase(FORWARD, device_s, host_s)

    def phase(self, phase, device_s, host_s=0.0):
        ending = self.events.phase[0](self.calls[phase], phase, self.now - self.last_end)
        self.host(host_s + 1e-7)
        self.queue(device_s)
        if ending is not None:
            ending()
        self.last_end = self.now

    def sync(self, site=1):
        point, began = self.clock.mark(), self.now
        self.now = max(self.now, self.busy_until)
        point.call, point.done_by = (site, self.now - began, 4), self.now

    def finish(self):
        starts, end, tables = np.array(self.starts), self.now, self.contents.tables
        self.events.finish[0]()
        tables["device_events"] = np.frombuffer(b"".join(self.rows), tables["device_events"].dtype)
        self.booked = with_device_time_booked(self.contents)
        return device_counters(
            self.booked.tables["device_work"], starts, np.append(starts[1:], end)
        )


@pytest.mark.parametrize(("host_s", "saved_s"), [(0, 0), (0.005, 0.005), (0.5, 0.02)])
def test_a_sync_costs_the_smaller_of_its_wait_and_the_idling_after_it(monkeypatch, host_s, saved_s):
    stream = Stream(monkeypatch)
    for _ in range(20):
        stream.step(0.02)
        stream.sync()
        stream.host(host_s)
    stream.finish()
    calls = stream.booked.tables["calls"]
    assert calls["waited_s"] == pytest.approx([0.02] * 20)
    assert calls["idle_s"] == pytest.approx([saved_s] * 20, abs=1e-8)


def test_a_host_that_runs_ahead_still_gets_each_step_s_device_time(monkeypatch):
    stream = Stream(monkeypatch)
    for step in range(10):
        stream.step(0.3 if step == 4 else 0.02)
        stream.host(0.001)
    assert stream.finish()["device_s"] == pytest.approx([0.02] * 4 + [0.3] + [0.02] * 5, abs=1e-6)


def test_a_drifting_device_clock_invents_no_work_and_events_are_reused(monkeypatch):
    stream = Stream(monkeypatch, rate=1.0001)
    for _ in range(5000):
        stream.step(0)
        stream.host(0.1)
    assert stream.finish()["device_s"].sum() < 1e-6
    assert stream.events_made < 10


@pytest.mark.parametrize(("behind_s", "busy_s"), [(0.0002, 0.0002), (0.005, 0.025)])
def test_a_phase_s_last_kernel_does_not_make_the_device_busy_throughout(
    monkeypatch, behind_s, busy_s
):
    stream = Stream(monkeypatch)
    for _ in range(12):
        stream.step(behind_s, host_s=0.02)
        stream.host(0.01)
    assert stream.finish()["device_s"] == pytest.approx([busy_s] * 12, abs=1e-6)


def test_a_step_needs_four_events_and_its_phases_are_still_told_apart(monkeypatch):
    stream = Stream(monkeypatch)
    for _ in range(200):
        stream.step(0.01)
        stream.phase(BACKWARD, 0.02)
        stream.phase(UPDATE, 0.002)
        stream.sync()
    counters = stream.finish()
    assert stream.events_recorded <= 4 * 200
    for name, seconds in {"forward": 0.01, "backward": 0.02, "optimizer": 0.002}.items():
        assert counters[f"device_{name}_s"] == pytest.approx([seconds] * 200, rel=0.01)


def test_a_stall_that_is_moved_into_the_next_step_takes_its_idling_along(monkeypatch):
    stream = Stream(monkeypatch)
    for step in range(10):
        began = stream.now
        stream.host(0.5 * (step == 6))
        stream.step(0.02)
        stream.starts[-1] = began
        stream.sync()
    spans = stream.finish()["device_span_s"]
    assert spans == pytest.approx([0.02] * 6 + [0.52] + [0.02] * 3, abs=1e-5)


def test_short_steps_leave_their_events_to_be_read_several_at_a_time(monkeypatch):
    stream = Stream(monkeypatch)
    for _ in range(1000):
        stream.step(0.0002)
        stream.sync()
    assert stream.readings < 1000 / 6 and len(stream.rows) > stream.events_recorded - 40


@pytest.mark.parametrize("sites", [1, 2])
def test_hundreds_of_reads_in_a_step_take_few_rows_and_keep_their_sums(monkeypatch, sites):
    stream = Stream(monkeypatch)
    for _ in range(60):
        stream.step(0.0)
        for read in range(200):
            stream.host(0.0001)
            stream.queue(0.0003)
            stream.sync(site=1 + read % sites)
        stream.host(0.001)
    counters, calls = stream.finish(), stream.booked.tables["calls"]
    assert len(stream.rows) < 60 * 200 / 3  # The first few steps are kept whole, for the replay.
    assert calls["count"].tolist() == [200 / sites] * 60 * sites
    assert calls["bytes"].sum() == 4 * 200 * 60
    assert calls["waited_s"] == pytest.approx(0.06 / sites, rel=1e-4)
    assert calls["idle_s"].sum() == pytest.approx(60 * 0.021, rel=0.01)
    assert counters["device_s"] == pytest.approx([0.06] * 60, rel=1e-3)


def test_a_sketched_step_is_cut_into_pieces_from_its_events(monkeypatch):
    stream = Stream(monkeypatch)
    for _ in range(5):
        stream.step(0.03, host_s=0.001)
        stream.sync(site=7)
        stream.host(0.002)
    stream.finish()
    began, end, _, pieces = stream.booked.notes["sketch"][0]
    assert end - began == pytest.approx(0.033, abs=1e-6)
    assert pieces == [  # Phase, site, collective; then start, call, lag, span and work in µs.
        [OTHER, 0, 0, 0, 0, 0, 0, 0],
        [FORWARD, 0, 0, 0, 0, 0, 31000, 31000],
        [OTHER, 0, 0, 1000, 0, 30000, 0, 0],
        [OTHER, 7, 0, 1000, 30000, 30000, 2000, 0],
    ]
