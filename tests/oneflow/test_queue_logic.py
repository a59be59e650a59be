"""The rules for a full queue, on made-up timelines. These need no OneFlow."""

import numpy as np
import pytest

from stepprof.analysis.analyze import analyze_recording
from stepprof.recording.frames import Frame
from stepprof.recording.model import SAMPLE, Recording, Timeline

HOST_S, COST_S, STEPS = 0.005, 0.05, 200
OP = (Frame("train.py", 5, "forward"),)
OTHER_LINE = (Frame("train.py", 9, "main"),)
IN_LIBRARY = (*OP, Frame("/usr/lib/python3.10/threading.py", 320, "wait", user=False))


def make_timeline(rows, stack=OP, held=True, busy=True, sleep_in=None):
    """Stalls at `rows`, each as long as the work that was queued since the one before."""
    stalls, sleeps = np.zeros((2, STEPS))
    stalls[rows] = np.diff(rows, prepend=rows[0] - 20) * (COST_S - HOST_S)
    if sleep_in is not None:
        sleeps[sleep_in] = 0.6
    host = np.full(STEPS, HOST_S)
    samples = [(row, 0, HOST_S, 1, 0) for row in range(STEPS)]
    samples += [(row, 1, stalls[row], 1, 0) for row in rows]
    samples += [(row, 2, sleeps[row], 4, 0) for row in np.flatnonzero(sleeps)]
    counters = {"thread_cpu_s": host, "held_s": stalls * held, "queue_busy_s": host + stalls * busy}
    return Timeline.from_durations(
        host + stalls + sleeps,
        counters=counters,
        stacks=[OP, stack, OTHER_LINE],
        samples=np.array(samples, SAMPLE),
        settings={"asynchronous": True},
    )


def analyze(*arguments, **options):
    return analyze_recording(Recording([make_timeline(*arguments, **options)]))


ROWS = np.round(40 + 17.5 * np.arange(9)).astype(int)


def test_the_period_may_be_fractional_and_the_cost_is_exact():
    report = analyze(ROWS)
    (finding,) = report.findings
    assert (finding.cause, finding.pattern) == ("queue_backpressure", "periodic")
    assert (finding.site, finding.lost_s, finding.steps) == (None, 0, ROWS.tolist())
    assert finding.period == pytest.approx(17.5)
    assert finding.waited_s == pytest.approx(160 * (COST_S - HOST_S))
    assert report.steps.true_cost_s == pytest.approx(COST_S)
    assert "really costs 50.0 ms" in finding.evidence


def test_one_stall_gives_the_cost_by_what_it_left_queued():
    # The queue is full after 40 steps of work, and the stall works off 20.
    assert analyze(np.array([39])).steps.true_cost_s == pytest.approx(COST_S)


@pytest.mark.parametrize(
    "difference", [{"held": False}, {"busy": False}, {"stack": OTHER_LINE}, {"stack": IN_LIBRARY}]
)
def test_each_piece_of_evidence_is_needed(difference):
    report = analyze(ROWS, **difference)
    assert [finding.cause for finding in report.findings] == ["user_code"]
    assert report.steps.true_cost_s is None


def test_a_sleep_in_a_stalled_step_is_still_found():
    sleep, stall = analyze(ROWS, sleep_in=ROWS[3]).findings
    assert (sleep.cause, sleep.site, sleep.steps) == ("user_code", OTHER_LINE[0], [ROWS[3]])
    assert sleep.lost_s == pytest.approx(0.6)
    assert stall.steps == ROWS.tolist()
