"""Where steps start and end, on a fake clock."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stepprof.steps import calls, cut
from stepprof.steps.evaluation import classify_passes
from stepprof.steps.phases import NONE, Track, seconds_by_label
from stepprof.steps.spans import Steps
from tests.steps.script import Script


def lengths_ms(script, **options):
    steps = cut.cut(script.spans(**options))
    return np.round((steps.end - steps.start) * 1e3).tolist()


def evaluations_by_step(script):
    spans = script.spans()
    steps = cut.cut(spans)
    rows = steps.rows(spans.start)
    return steps.sum_by_row(rows, classify_passes(spans, steps, rows).is_evaluation).tolist()


@pytest.mark.parametrize(
    ("sightings", "lengths"),
    [
        ([(1.0, 9, False)], [3, 3, 1003, 3]),
        ([(1.0, 13, False)], [3, 1003, 3, 3]),
        ([(1.0, 9, True)], [3, 1003, 3, 3]),
        ([(0.01, 9, False), (0.99, 9, True)], [3, 3, 1003, 3]),
        ([(0.4, 13, False), (0.6, 9, False)], [3, 403, 603, 3]),
    ],
    ids=["top", "end", "top once the GIL was free", "top before that too", "both"],
)
def test_a_stall_moves_to_the_next_step_only_as_far_as_it_was_at_the_top(sightings, lengths):
    script = Script()
    for step in range(4):
        for seconds, line, is_stale in sightings if step == 2 else ():
            script.wait(seconds, line, is_stale=is_stale)
        script.train()
    assert lengths_ms(script) == lengths


def test_a_final_save_is_no_part_of_the_last_step_but_a_stall_in_the_loop_is():
    script = Script()
    for _ in range(3):
        script.train()
    script.wait(0.2, line=13)
    script.wait(5.0, line=20, loops=())
    assert lengths_ms(script) == [3, 3, 203]


def test_the_running_step_of_an_unfinished_recording_is_not_counted():
    script = Script()
    for _ in range(3):
        script.train()
    assert lengths_ms(script, is_finished=False) == [3, 3]


@pytest.mark.parametrize("role", [calls.VALIDATION, calls.INFERENCE])
@pytest.mark.parametrize("validates_first", [False, True])
def test_without_an_optimizer_validation_is_no_steps(role, validates_first):
    script = Script()

    def validate(loops):
        for _ in range(30):
            script.call(calls.FETCH, 20, loops, owner=7)
            script.call(calls.FORWARD, 21, loops, owner=101, role=role)

    if validates_first:
        validate((2,))
    for _ in range(3):
        for _ in range(40):
            script.train(loops=(5, 9), updates=False)
        validate((5, 20))
    assert evaluations_by_step(script) == ([0] * 39 + [60]) * 3


def later_loop(script, turns, seconds):
    for _ in range(turns):
        script.call(calls.FORWARD, 31, (30,), owner=101, role=calls.VALIDATION, seconds=seconds)


def test_a_long_loop_after_training_has_steps_of_its_own():
    script = Script()
    for _ in range(3):
        script.train()
    later_loop(script, 200, 0.01)
    assert lengths_ms(script) == [3] * 3 + [10] * 200
    assert cut.cut(script.spans()).later_loops == [3]
    assert not any(evaluations_by_step(script))


def test_a_brief_loop_after_training_is_noted():
    script = Script()
    for _ in range(300):
        script.train()
    later_loop(script, 20, 0.001)
    steps = cut.cut(script.spans())
    (loop,) = steps.other_loops
    assert (len(steps), loop.turns, loop.is_later) == (300, 20, True)


def test_announced_steps_keep_their_numbers_and_leave_out_pauses():
    script = Script()
    for first in (5, 50):
        script.call(calls.TRAINER, 0, seconds=0, name="a trainer's")
        for number in range(first, first + 3):
            script.call(calls.NUMBERED, 0, seconds=0, value=number, name="a trainer's")
            if number < first + 2:  # The last one finds its loader empty.
                script.train()
                script.call(calls.DONE, 0, seconds=0)
        script.wait(0.001)
        script.call(calls.PAUSE, 0, seconds=0)
        script.wait(1.0)
    assert cut.cut(script.spans()).numbers.tolist() == [5, 6, 50, 51]
    assert lengths_ms(script) == [3] * 4


def run_stretch(script, shape):
    if shape == "accumulate":
        script.train(updates=False)
    if shape == "infer":
        script.call(calls.FORWARD, 41, (40,), owner=5, role=calls.INFERENCE)
    elif shape == "critic":
        for _ in range(3):
            script.train(loops=(8, 9))
        script.train(line=14, loops=(8,), optimizer=2)
    else:
        script.train(updates=shape != "by hand")


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.lists(
        st.tuples(
            st.sampled_from(["plain", "accumulate", "infer", "critic", "by hand"]),
            st.integers(1, 90),
        ),
        min_size=1,
        max_size=4,
    )
)
def test_cutting_repeats_in_one_go_changes_no_step(stretches):
    script = Script()
    for shape, count in stretches:
        for _ in range(count):
            run_stretch(script, shape)
    quick = lengths_ms(script)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cut, "SETTLED_STEPS", 10**9)
        assert lengths_ms(script) == quick


def test_the_finder_hears_few_of_a_long_run_s_calls(monkeypatch):
    script, heard, hear = Script(), [], cut.StepFinder.hear
    for _ in range(5000):
        script.train()
    monkeypatch.setattr(cut.StepFinder, "hear", lambda *args: heard.append(1) or hear(*args))
    assert lengths_ms(script) == [3] * 5000
    assert len(heard) < 200


def test_each_moment_goes_to_the_innermost_span_and_a_named_phase_hides_it():
    steps = Steps(np.array([0.0, 10.0]), np.array([10.0, 20.0]), np.arange(2))
    start, end = np.array([1.0, 1.0, 2.0, 6.0, 8.0]), np.array([7.0, 5.0, 3.0, 7.0, 12.0])
    base = Track(start, end, np.array([3, 4, 1, 2, 1]))
    named = Track(np.array([11.0]), np.array([15.0]), np.array([5]))
    seconds = seconds_by_label(steps, base, named, 6)
    assert seconds.T.tolist() == [[0, 3, 1, 1, 3, 0], [0, 1, 0, 0, 0, 4]]
    assert base.at(np.array([0.5, 7.5])).tolist() == [NONE, NONE]
