"""Waiting and losing, on a fake clock and a fake stream."""

from types import SimpleNamespace

import pytest

from stepprof.capture import device_clock
from stepprof.capture.calls import IDLE, WAITED
from stepprof.capture.step_log import FORWARD, OTHER


class Stream:
    def __init__(self, monkeypatch, rate=1.0):
        self.now = self.busy_until = 10.0
        self.rate, self.rows, self.events_made = rate, [], 0
        monkeypatch.setattr(
            device_clock, "time", SimpleNamespace(perf_counter=lambda: self.now, sleep=self.host)
        )
        writer = SimpleNamespace(row=lambda _, *row: self.rows.append(row))
        calls = SimpleNamespace(write=lambda before: None)
        self.clock = device_clock.DeviceClock(self, SimpleNamespace(writer=writer), calls)

    def record(self, spare):
        self.events_made += spare is None
        done = max(self.now, self.busy_until)
        return SimpleNamespace(
            done=done,
            query=lambda: done <= self.now,
            elapsed_time=lambda end: (end.done - done) * 1e3 * self.rate,
        )

    def can_query(self):
        return True

    def host(self, seconds):
        self.now += seconds

    def step(self, device_s, host_s=0.0):
        self.clock.mark(FORWARD)
        self.clock.cut(self.now)
        self.host(host_s)
        self.busy_until = max(self.busy_until, self.now) + device_s
        self.clock.mark(OTHER)

    def sync(self):
        point, began = self.clock.mark(OTHER), self.now
        self.now = max(self.now, self.busy_until)
        point.call, point.call_s, point.done_by = [began] + [0.0] * 6, self.now - began, self.now
        return point.call


@pytest.mark.parametrize(("host_s", "saved_s"), [(0, 0), (0.005, 0.005), (0.5, 0.02)])
def test_a_sync_costs_the_smaller_of_its_wait_and_the_idling_after_it(monkeypatch, host_s, saved_s):
    stream, calls = Stream(monkeypatch), []
    for _ in range(5):
        stream.step(0.02)
        calls.append(stream.sync())
        stream.host(host_s)
    stream.clock.finish(stream.now)
    assert [call[WAITED] for call in calls] == pytest.approx([0.02] * 5)
    assert [call[IDLE] for call in calls] == pytest.approx([saved_s] * 5, abs=1e-9)


def test_a_host_that_runs_ahead_still_gets_each_step_s_device_time(monkeypatch):
    stream = Stream(monkeypatch)
    for step in range(10):
        stream.step(0.3 if step == 4 else 0.02)
        stream.host(0.001)
    stream.clock.finish(stream.now)
    busy = [row[device_clock.BUSY] for row in stream.rows]
    assert busy == pytest.approx([0.02] * 4 + [0.3] + [0.02] * 5)


def test_a_drifting_device_clock_invents_no_work_and_events_are_reused(monkeypatch):
    stream = Stream(monkeypatch, rate=1.0001)
    for _ in range(5000):
        stream.step(0)
        stream.host(0.1)
    assert sum(row[device_clock.BUSY] for row in stream.rows) < 1e-6
    assert stream.events_made < 10


@pytest.mark.parametrize(("behind_s", "busy_s"), [(0.0002, 0.0002), (0.005, 0.025)])
def test_a_phase_s_last_kernel_does_not_make_the_device_busy_throughout(
    monkeypatch, behind_s, busy_s
):
    stream = Stream(monkeypatch)
    for _ in range(3):
        stream.step(behind_s, host_s=0.02)
        stream.host(0.01)
    stream.clock.finish(stream.now)
    assert [row[device_clock.BUSY] for row in stream.rows] == pytest.approx([busy_s] * 3)
