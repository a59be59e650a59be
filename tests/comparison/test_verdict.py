import json

import numpy as np
import pytest
from scipy import signal

from stepprof.analysis.comparison import compare_reports
from stepprof.analysis.findings.finding import Finding
from stepprof.recording.model import PROFILER_MARKS, OpTrace
from tests.comparison.reports import compare, report
from tests.detection.runs import NORMAL_S, stalled, steady


@pytest.mark.parametrize("size", [41, 1001])
def test_a_removed_periodic_stall_is_faster_though_the_median_is_the_same(size):
    slow = report(stalled(steady(size), range(0, size, 10), 0.3))
    fixed = report(steady(size, seed=1))
    result = compare(slow, fixed)
    assert (result.verdict, result.ratio) == ("faster", pytest.approx(0.5, rel=0.05))
    assert result.interval[0] < 0.5 < result.interval[1]
    assert compare(fixed, slow).verdict == "slower"


def test_warmup_is_left_out():
    result = compare(report(stalled(steady(200), [0, 1], 20)), report(steady(200, seed=1)))
    assert (result.verdict, result.before.steps) == ("no_change", 198)


def test_three_repeats_a_side_that_share_a_schedule():
    def logs(totals):
        runs = [steady(1500, seed=total) * np.repeat([1, 2, 3], 500) for total in totals]
        return [report(run * total / run.sum()) for run, total in zip(runs, totals, strict=True)]

    result = compare_reports(logs([232, 231, 231]), logs([208, 213, 212]))
    assert (result.verdict, result.ratio) == ("faster", pytest.approx(633 / 694))
    assert compare_reports(logs([232]), logs([208])).verdict == "faster"
    assert compare_reports(logs([232]), logs([208, 213, 212])).verdict == "faster"


def test_the_spread_between_repeats_outweighs_quiet_steps():
    before, after = (
        [report(steady(300, 0.001) * level) for level in levels]
        for levels in ([1.0, 1.3, 0.9], [0.85, 1.2, 0.9])
    )
    assert compare_reports(before, after).verdict == "no_change"


def test_correlated_noise_is_rarely_a_change():
    rng = np.random.default_rng(0)

    def run():
        return report(np.exp(signal.lfilter([1], [1, -0.9], rng.normal(0, 0.08, 300))))

    assert sum(compare(run(), run()).verdict != "no_change" for _ in range(100)) <= 5


def test_a_run_that_only_queues_work_costs_its_device_time():
    queued = report(steady(100) / 10, counters={"device_span_s": steady(100, seed=2)})
    result = compare(report(steady(100, seed=1)), queued)
    assert (result.verdict, result.after.mean_s) == ("no_change", pytest.approx(NORMAL_S, rel=0.03))
    assert any("device's clock" in note for note in result.notes)


def test_a_full_queue_is_measured_from_stall_to_stall():
    stalls = [40, 60, 80]
    finding = Finding("periodic", "queue_backpressure", stalls, 0.0, "", "")
    queued = report(stalled(np.full(99, 0.005), stalls, 0.5), [finding])
    result = compare(report(steady(99)), queued)
    assert (result.verdict, result.after.mean_s) == ("no_change", pytest.approx(NORMAL_S))


def test_tracing_overhead_is_not_a_cost():
    own_s = stalled(np.zeros(50), [7], 0.9)
    traces = [OpTrace(7, "normal", [])]
    traced = report(stalled(steady(50), [7], 0.93), counters={"own_s": own_s}, traces=traces)
    assert compare(report(steady(50)), traced).ratio == pytest.approx(1, abs=0.005)


def test_rows_weigh_as_many_steps_as_they_stand_for():
    strided = report([0.1, 0.1, 0.11], spans=np.array([10, 10, 80]))
    assert compare(strided, strided).before.mean_s == pytest.approx(0.108)


@pytest.mark.parametrize("last_s", [0.0001, 0.2])
def test_the_end_of_a_trace_is_not_a_step(last_s):
    trace = report([0.12, 0.121, 0.119, 0.12, last_s], step_source=PROFILER_MARKS)
    assert compare(trace, trace).before.mean_s == pytest.approx(0.12)


@pytest.mark.parametrize("seconds", [[], [0.1], [0.0, 0.0]])
def test_too_few_steps_give_no_verdict(seconds):
    result = compare(report(seconds), report(steady(50))).to_dict()
    assert (result["verdict"], result["interval"]) == ("unknown", None)
    json.dumps(result, allow_nan=False)
