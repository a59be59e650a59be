"""What a rise in step time costs, whatever its shape."""

import numpy as np
import pytest

from stepprof.analysis.analyze import analyze_recording
from stepprof.recording.model import Recording, Timeline

STEPS, BEFORE_S = 400, 0.1

# Each is a list of corners: a step, and its time as a multiple of the first step's.
SHAPES = {
    "levels_off": [(100, 1), (180, 2)],
    "rises_within_a_few_steps": [(140, 1), (150, 2.8), (189, 3.4), (190, 2.8)],
    "is_partly_undone": [(149, 1), (150, 3), (219, 3), (220, 2)],
    "is_undone": [(149, 1), (150, 3), (279, 3), (280, 1)],
    "grows_and_is_undone": [(50, 1), (150, 2), (299, 2), (300, 1)],
}


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("shape", SHAPES)
def test_the_loss_is_all_the_time_above_the_first_level(shape, seed):
    levels = BEFORE_S * np.interp(np.arange(STEPS), *zip(*SHAPES[shape], strict=True))
    times = levels * np.random.default_rng(seed).lognormal(0, 0.02, STEPS)
    recording = Recording([Timeline.from_durations(times)], kind="sequence")
    findings = analyze_recording(recording).findings
    lost_s = sum(each.lost_s or 0 for each in findings)
    assert lost_s == pytest.approx((levels - BEFORE_S).sum(), rel=0.1)
    assert findings[0].pattern in ("shift", "drift")


@pytest.mark.parametrize(("next_loop", "shifts"), [(200, []), (100, [[200]])])
def test_longer_steps_are_no_slowdown_where_another_loop_begins(next_loop, shifts):
    levels = BEFORE_S * np.where(np.arange(STEPS) < 200, 1, 3)
    times = levels * np.random.default_rng(0).lognormal(0, 0.02, STEPS)
    timeline = Timeline.from_durations(times, later_loops=[next_loop])
    findings = analyze_recording(Recording([timeline])).findings
    assert [each.steps for each in findings] == shifts
