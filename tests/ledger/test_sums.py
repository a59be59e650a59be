"""What holds for every ledger, on the recorded runs and on random ones."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stepprof import analyze
from stepprof.analysis.analyze import analyze_recording
from stepprof.analysis.figures.normal_step import NormalStep
from stepprof.analysis.units import sampled_duration, whole
from stepprof.recording.frames import Frame
from stepprof.recording.model import (
    CALL,
    PHASES,
    SAMPLE,
    CallSite,
    Event,
    Recording,
    Timeline,
)
from stepprof.render.html.flame import flame_graphs
from stepprof.render.marked_steps import MarkedRanks
from tests.replay import store
from tests.replay.scenarios import SCENARIOS

SOURCES = ["work()", "print(loss)", "torch.save(state, path)", "loss.item()", "other()"]
STACKS = [(Frame("train.py", n, "main", source=text),) for n, text in enumerate(SOURCES, 1)]


def random_timeline(seed):
    """Its clocks, counters and samples disagree with each other, far more than real ones do."""
    random = np.random.default_rng(seed)
    steps = int(random.integers(1, 200))

    def sometimes(scale):
        beat = np.arange(steps) % random.integers(1, 20) == 0
        return beat * random.uniform(0, scale) * random.uniform(0.8, 1.2, steps)

    phases = {name: random.uniform(0, 0.02) + sometimes(0.1) for name in PHASES}
    phases["other"] += np.linspace(0, random.choice([0, 0.1]), steps)
    seconds = sum(phases.values())
    names = ["gc_s", "runqueue_s", "thread_cpu_s", "evaluation_s", "loader_start_s"]
    counters = {name: sometimes(0.2) for name in names if random.random() < 0.5}
    counters["own_s"] = seconds * random.uniform(0, 0.9) * (np.arange(steps) == steps // 2)
    if random.random() < 0.5:
        busy = seconds * random.uniform(0, 1)
        counters |= {"device_span_s": seconds, "device_s": busy, "device_sure_s": busy}
    count = int(random.integers(0, 4 * steps))
    samples = np.zeros(count, SAMPLE)
    samples["row"] = np.sort(random.integers(-1, steps, count))
    samples["stack"], samples["phase"] = random.integers(0, 5, (2, count))
    samples["seconds"] = random.exponential(0.03, count)
    calls = np.zeros(steps, CALL)
    calls["row"], calls["count"], calls["seconds"] = np.arange(steps), 1, sometimes(0.2)
    calls["waited_s"] = calls["seconds"] * random.random()
    calls["idle_s"] = calls["waited_s"] * random.random()
    return Timeline.from_durations(
        seconds,
        phases=phases,
        counters=counters,
        stacks=STACKS,
        samples=samples,
        call_sites=[CallSite("aten::item", "host_sync", "cuda", STACKS[3])],
        calls=calls,
        events=[Event(int(random.integers(steps)), "gc", 0.0, 0.3, STACKS[0])],
    )


def check_sums(report):
    run, ledger, step = report.run, report.ledger, report.normal_step
    assert ledger.seconds.data.min(initial=0) >= 0
    np.testing.assert_allclose(ledger.seconds.sum(axis=1), run.timeline.duration_s, atol=1e-9)
    assert sum(line.seconds for line in step.lines) == pytest.approx(step.seconds)
    for phase in PHASES[1:-1]:
        booked = sum(line.seconds for line in step.lines if line.cause == phase)
        if set(run.timeline.phases) == set(PHASES):
            assert booked <= run.phase(phase)[run.prevailing].mean() + 1e-9
    if len(report.recording.timelines) == 1:
        recurring = [each for each in report.findings if not each.is_paid_once]
        assert sum(each.lost_s or 0 for each in recurring) <= run.length_s + 1e-9
        assert sum(each.lost_s or 0 for each in report.findings) <= run.length_s + run.once_s + 1e-9
        waits = ("data_wait", "host_sync", "device_copy", "gc", "logging", "checkpoint")
        on_host = sum(each.lost_s or 0 for each in recurring if each.cause in waits)
        if report.device.idle_fraction is not None:
            assert on_host <= report.device.idle_fraction * run.length_s + 1e-9


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.integers(0, 2**32))
def test_rows_sum_to_their_steps_and_savings_to_no_more_than_the_run(seed):
    check_sums(analyze_recording(Recording([random_timeline(seed)])))


@pytest.mark.parametrize("name", SCENARIOS)
def test_the_same_holds_for_each_recorded_run(name, tmp_path):
    report = analyze(store.unpack(name, tmp_path))
    if report.steps.count:
        check_sums(report)
    else:
        assert report.normal_step == NormalStep()
    costs = {(op.op, op.kind, op.direction, op.site): op for op in report.suspects}
    for op in report.costliest_ops:
        assert op == costs.get((op.op, op.kind, op.direction, op.site), op)


def test_one_sample_in_a_short_phase_gives_no_figure():
    phases = dict.fromkeys(PHASES, np.zeros(40))
    phases |= {"optimizer": np.full(40, 0.0006), "other": np.full(40, 0.03)}
    samples = [(row, 0, 0.03, 4, 0) for row in range(40)] + [(7, 4, 0.032, 3, 0)]
    timeline = Timeline.from_durations(
        np.full(40, 0.0306), phases=phases, stacks=STACKS, samples=np.array(samples, SAMPLE)
    )
    report = analyze_recording(Recording([timeline]))
    (update,) = [line for line in report.normal_step.lines if line.site == STACKS[4][0]]
    assert update.seconds <= 0.0006 + 1e-12
    (graph,) = flame_graphs(MarkedRanks(report))
    assert [box["code"] for box in graph["root"]["children"]] == ["work()"]


def test_a_traced_step_is_neither_a_dip_nor_a_missing_beat():
    seconds = np.where(np.arange(100) % 10 == 9, 0.2, 0.02)
    tracing_s = np.zeros(100)
    # What tracing cost is overestimated in both steps.
    seconds[[25, 49]] += 0.1
    tracing_s[[25, 49]] = 0.118, 0.29
    timeline = Timeline.from_durations(seconds, counters={"own_s": tracing_s})
    report = analyze_recording(Recording([timeline]))
    assert report.run.duration[[25, 49]] == pytest.approx([0.02, 0.2])
    assert report.findings[0].steps == list(range(9, 100, 10))


@pytest.mark.parametrize(
    ("seconds", "error_s", "text"),
    [
        (0.01734, 0, "17.3 ms"),
        (0.01734, 0.0001, "17.3 ms"),
        (0.01734, 0.002, "17 ms"),
        (0.01734, 0.006, "20 ms"),
        (0.01734, 0.009, None),
        (2.34, 0.6, "2 s"),
    ],
)
def test_a_sampled_figure_has_the_digits_that_it_supports(seconds, error_s, text):
    assert sampled_duration(seconds, error_s) == text


def test_counts_are_whole_numbers():
    assert [whole(count) for count in (12.9, 0.125, 0, 1200)] == ["13", "1 in 8", "0", "1,200"]
