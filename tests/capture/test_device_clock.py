"""Waiting and losing, on a fake clock and a fake stream."""

from types import SimpleNamespace

import numpy as np
import pytest

from stepprof.capture import device_clock
from stepprof.capture.calls import IDLE, WAITED
from stepprof.recording.counters import device_counters
from stepprof.recording.format import TABLES
from stepprof.steps.calls import BACKWARD, FORWARD, OTHER, UPDATE

WORK = np.dtype([tuple(column.split(":")) for column in TABLES["device_work"].split()])


class Stream:
    def __init__(self, monkeypatch, rate=1.0):
        self.now = self.busy_until = self.last_end = 10.0
        self.rate, self.rows, self.starts = rate, [], []
        self.events_made = self.events_recorded = 0
        monkeypatch.setattr(
            device_clock, "time", SimpleNamespace(perf_counter=lambda: self.now, sleep=self.host)
        )
        writer = SimpleNamespace(row=lambda _, *row: self.rows.append(row))
        calls = SimpleNamespace(write=lambda before: None)
        journal = SimpleNamespace(writer=writer, note_later=lambda *_: None)
        self.clock = device_clock.DeviceClock(self, journal, calls)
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
        question()
        return True

    def host(self, seconds):
        self.now += seconds

    def step(self, device_s, host_s=0.0):
        self.starts.append(self.now)
        self.clock.start_step(self.now)
        self.phase(FORWARD, device_s, host_s)

    def phase(self, phase, device_s, host_s=0.0):
        self.clock.open_phase(phase, self.now - self.last_end)
        self.host(host_s + 1e-7)
        self.busy_until = max(self.busy_until, self.now) + device_s
        self.clock.close_phase(self.calls[phase], OTHER)
        self.last_end = self.now

    def sync(self):
        point, began = self.clock.mark(OTHER), self.now
        self.now = max(self.now, self.busy_until)
        point.call, point.call_s, point.done_by = [began] + [0.0] * 6, self.now - began, self.now
        return point.call

    def finish(self):
        starts, end = np.array(self.starts), self.now
        self.clock.finish()
        return device_counters(np.array(self.rows, WORK), starts, np.append(starts[1:], end))


@pytest.mark.parametrize(("host_s", "saved_s"), [(0, 0), (0.005, 0.005), (0.5, 0.02)])
def test_a_sync_costs_the_smaller_of_its_wait_and_the_idling_after_it(monkeypatch, host_s, saved_s):
    stream, calls = Stream(monkeypatch), []
    for _ in range(20):
        stream.step(0.02)
        calls.append(stream.sync())
        stream.host(host_s)
    stream.finish()
    assert [call[WAITED] for call in calls] == pytest.approx([0.02] * 20)
    assert [call[IDLE] for call in calls] == pytest.approx([saved_s] * 20, abs=1e-9)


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
