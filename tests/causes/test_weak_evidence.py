"""Stalls that noise hides, that the samples show only in part, or that are mere waits."""

import numpy as np
import pytest

from stepprof.analysis.analyze import analyze_recording
from stepprof.recording.frames import Frame
from stepprof.recording.model import PHASES, SAMPLE, Recording, Timeline

STEPS = 400
ROWS = np.arange(STEPS)
BEATS = ROWS % 10 == 9


def findings_of(seconds_by_line, **fields):
    """Each line has its seconds in each step, and one sample wherever those are not zero."""
    total, other = sum(seconds_by_line.values()), PHASES.index("other")
    samples = [
        (row, stack, seconds[row], other, 0)
        for row in ROWS
        for stack, seconds in enumerate(seconds_by_line.values())
        if seconds[row]
    ]
    timeline = Timeline.from_durations(
        total,
        phases={name: total * (name == "other") for name in PHASES},
        stacks=[(Frame("train.py", line, "main", source="work()"),) for line in seconds_by_line],
        samples=np.array(samples, SAMPLE),
        **fields,
    )
    return analyze_recording(Recording([timeline])).findings


def rhythms(findings):
    periodic = [each for each in findings if each.pattern == "periodic"]
    return [(each.cause, each.period, each.site and each.site.line) for each in periodic]


def noisy(mean_s, deviation_s):
    return np.random.default_rng(0).normal(mean_s, deviation_s, STEPS)


def test_a_stall_shorter_than_the_waits_for_a_core_is_found():
    queued_s = np.random.default_rng(0).exponential(0.05, STEPS)
    counters = {"runqueue_s": queued_s, "thread_cpu_s": np.full(STEPS, 0.03)}
    findings = findings_of({10: 0.03 + queued_s, 20: 0.025 * BEATS}, counters=counters)
    assert rhythms(findings) == [("user_code", 10, 20)]


def test_beats_whose_line_the_samples_missed_are_no_second_rhythm():
    is_seen = np.random.default_rng(1).random(STEPS) < 0.6
    # A sample that comes late gives the stall's time to the ordinary lines.
    ordinary_s = noisy(0.01, 0.0002) + 0.1 / 3 * (BEATS & ~is_seen)
    lines = {10: ordinary_s, 11: ordinary_s, 12: ordinary_s, 20: 0.1 * (BEATS & is_seen)}
    assert rhythms(findings_of(lines)) == [("user_code", 10, 20)]


def test_a_stall_too_faint_for_any_one_step_gets_its_line_from_their_mean():
    findings = findings_of({10: noisy(0.1, 0.005), 20: 0.008 * BEATS})
    assert rhythms(findings) == [("user_code", 10, 20)]
    assert findings[0].lost_s == pytest.approx(0.008 * BEATS.sum(), rel=0.2)
    assert "too faint" in findings[0].evidence


@pytest.mark.parametrize(("samples", "blamed"), [(3, []), (6, [("user_code", 20, 20)])])
def test_a_line_is_blamed_only_on_more_samples_than_chance_would_give(samples, blamed):
    step_s = noisy(0.02, 0.0015) + 0.003 * (ROWS % 20 == 19)  # Each step gets one sample.
    is_on_line = np.isin(ROWS, [59, 139, 279, 359, 199, 319][:samples])
    assert rhythms(findings_of({10: step_s * ~is_on_line, 20: step_s * is_on_line})) == blamed


def test_a_line_that_returns_as_the_devices_queue_ends_is_a_sync():
    """No wrapper times a sync inside an extension, so only the device's lag shows it."""
    work_s = np.full(STEPS, 0.05)
    counters = dict.fromkeys(("device_span_s", "device_s", "device_sure_s"), work_s)
    counters["device_lag_s"] = 0.045 * (ROWS % 10)
    lines = {10: noisy(0.005, 0.0001), 20: 0.45 * BEATS}
    findings = findings_of(lines, device="a fake device", counters=counters)
    assert rhythms(findings) == [("host_sync", 10, 20)]
    assert all(each.is_mere_wait for each in findings)
