"""What stalls and evaluation do to a device's idle share and its syncs, on a fake clock."""

import numpy as np
import pytest

from stepprof.analysis.analyze import analyze_recording
from stepprof.recording.model import CALL, CallSite, Event, Recording
from stepprof.render import phrases
from tests.figures.test_figures import SAVE, STEPS, TWENTIETH, line, timeline_of

STEP_S = 0.01


def busy_except_for(idle_s, **counters):
    work_s = np.full(len(STEPS), STEP_S)
    times = {"device_span_s": work_s + idle_s, "device_s": work_s, "device_sure_s": work_s}
    return times | {"device_forward_s": work_s} | counters


@pytest.mark.parametrize("tracing_s", [0, 0.02])
def test_stalls_idle_the_device_whether_or_not_they_were_traced(tracing_s):
    saves = np.isin(STEPS, (70, 140))
    stalled_s = (1 + tracing_s) * saves
    counters = busy_except_for(stalled_s, own_s=tracing_s * saves)
    timeline = timeline_of((line(2, "save()", SAVE), stalled_s), counters=counters, device="A card")
    report = analyze_recording(Recording([timeline]))
    assert report.device.idle_fraction == pytest.approx(0.5)
    assert report.findings[0].lost_s == pytest.approx(2, rel=0.02)
    assert (report.bound_by, report.step_bound_by) == ("host", "device")
    assert phrases.headline(report) == (
        "A normal step takes 10.0 ms and keeps the device busy. "
        "Stalls leave the run bound by the host: the device idles 50%."
    )


def test_evaluations_reads_are_no_part_of_the_loops_own_sync():
    tenth, evaluation_s = STEPS % 10 == 9, 0.3 * TWENTIETH
    waits = (line(2, "loss.item()"), 0.09 * tenth), (line(3, "score.item()"), evaluation_s)
    counters = busy_except_for(0.01 * TWENTIETH)
    counters |= {"evaluation_s": evaluation_s, "evaluation_calls": 30.0 * TWENTIETH}
    for name in ("device_span_s", "device_s", "device_sure_s"):
        counters[name] = counters[name] + 0.29 * TWENTIETH
    calls = [(row, 0, row, 1, 0.09, 0, 0.09, 0) for row in STEPS[tenth]]
    calls += [(row, 1, row + 0.2, 30, 0.3, 0, 0.295, 0.005) for row in STEPS[TWENTIETH]]
    timeline = timeline_of(
        *waits,
        model_s=0.001,
        counters=counters,
        device="A card",
        call_sites=[CallSite("aten::item", "host_sync", "cuda", stack) for stack, _ in waits],
        calls=np.array(sorted(calls), CALL),
        events=[Event(row, "evaluation", row + 0.1, 0, waits[1][0]) for row in STEPS[TWENTIETH]],
    )
    findings = analyze_recording(Recording([timeline])).findings
    (sync,) = [each for each in findings if each.cause == "host_sync" and each.period == 10]
    assert sync.site.line == 2
    assert sync.evidence.startswith("1 call of item()")
