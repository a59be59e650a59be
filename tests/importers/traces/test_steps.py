"""Steps and phases."""

import pytest
from pytest import approx

import stepprof
from stepprof.recording.model import OUTSIDE
from tests.importers.traces.programs import FETCH, US, Program, read, skipped, training


def test_marks_give_the_files_own_numbers_and_phases_that_add_up(tmp_path):
    program = training(steps=3, first=41)
    program.add("gpu_user_annotation", "ProfilerStep#41", 1_000_100, 5000)
    timeline = program.timeline(tmp_path)
    assert timeline.numbers.tolist() == [41, 42, 43]
    assert sum(timeline.phases.values()) == approx(timeline.duration_s)
    for phase, length in {"data": 300, "forward": 10, "backward": 10, "optimizer": 10}.items():
        assert timeline.phases[phase] == approx([length * US] * 3)


def test_a_stub_counts_and_is_named(tmp_path):
    program = training(steps=2, first=1)
    program.pause("ProfilerStep#3", 3)
    recording = read(program.write_trace(tmp_path / "t.json"))
    assert len(recording.timelines[0]) == 3
    assert "Step 3 is a stub" in recording.notes[0]


def test_micro_batches_and_two_optimizers_make_one_step(tmp_path):
    program = Program()
    for _ in range(5):
        for optimizer in ("Adam", "Adam"):
            if program.link % 6 == 0:
                program.pause(FETCH, 100)
                program.pause(FETCH, 100)
            program.launch(5)
            program.backward(5)
            program.update(optimizer)
        program.idle(1000)
    program.sync()
    timeline = program.timeline(tmp_path)
    assert timeline.duration_s == approx([1260 * US] * 5)


@pytest.mark.parametrize("optimizers", [["SGD"], ["SGD", "Adam"], ["SGD", "SGD"]])
def test_updates_alone_give_steps(tmp_path, optimizers):
    program = Program()
    for _ in range(4):
        program.launch(5)
        program.backward(5)
        for optimizer in optimizers:
            program.update(optimizer)
    assert program.timeline(tmp_path).duration_s == approx([(20 + 10 * len(optimizers)) * US] * 4)


def test_a_mark_without_length_keeps_none(tmp_path):
    program = Program()
    for number, length in enumerate([100, 0, 100, 0]):
        program.pause(f"ProfilerStep#{number}", length)
        program.idle(7)
    assert program.timeline(tmp_path).duration_s / US == approx([100, 0, 100, 0])


@pytest.mark.parametrize(("updates", "lengths"), [(3, [160] * 40), (4, [120, 20, 20, 20] * 40)])
def test_a_few_updates_share_a_batch_but_many_are_steps(tmp_path, updates, lengths):
    program = Program()
    for _ in range(40):
        program.pause(FETCH, 100)
        for _ in range(updates):
            program.backward(5)
            program.update()
    assert program.timeline(tmp_path).duration_s / US == approx(lengths)


def test_the_parts_of_steps_at_the_ends_of_a_trace_are_left_out(tmp_path):
    program = Program()
    program.update()
    for _ in range(3):
        program.pause(FETCH, 100)
        program.backward(5)
        program.update()
        program.idle(30)
    program.idle(5000)
    program.pause(FETCH, 100)
    assert program.timeline(tmp_path).duration_s / US == approx([150] * 3)


def test_the_fetch_that_ends_an_epoch_is_no_step(tmp_path):
    program = Program()
    for _epoch in range(2):
        for _ in range(3):
            program.pause(FETCH, 100)
            program.launch(5)
        program.pause(FETCH, 1)
    timeline = program.timeline(tmp_path)
    assert timeline.duration_s / US == approx([110, 110, 110, 111, 110, 110])


@pytest.mark.parametrize("name", ["step {}", "Iteration_{}", "epoch 0 batch {}", "train_step"])
def test_peoples_ranges_last_until_the_next(tmp_path, name):
    program = Program()
    for number in range(4):
        with program.span(name.format(number)):
            program.launch(5)
        program.idle(5000 if number == 1 else 0)
    assert program.timeline(tmp_path).duration_s / US == approx([10, 5010, 10, 10])


def test_warm_up_ranges_give_way_to_the_real_ones(tmp_path):
    program = Program()
    for _ in program.steps(5, name="warmup step {}"):
        program.launch(5)
    for _ in program.steps(3, first=10, name="step {}"):
        program.launch(5)
    assert program.timeline(tmp_path).numbers.tolist() == [10, 11, 12]


def test_a_step_beside_the_forward_pass_is_not_the_whole_step(tmp_path):
    program = Program()
    for _ in range(3):
        for name in ("forward", "backward", "step"):
            program.pause(name, 100)
    assert program.timeline(tmp_path).duration_s / US == approx([300] * 3)


def test_numbered_layers_are_no_steps(tmp_path):
    program = Program()
    for _ in program.steps(6, name="layer {}"):
        program.copy("aten::item", "DtoH", 4)
    program.sync()
    timeline = program.timeline(tmp_path)
    assert len(timeline) == 0
    assert "step times" in skipped(timeline)
    assert set(timeline.calls["row"]) == {OUTSIDE}
    assert timeline.calls["count"].sum() == 6  # not the profiler's own
    assert timeline.device_totals.syncs == 7


def test_a_new_iterator_is_told_from_a_slow_fetch(tmp_path):
    program = Program()
    for number in program.steps(6):
        if number == 3:
            program.pause("aten::random_", 10, "cpu_op")
            program.idle(4000)
        program.pause(FETCH, 1000 if number in (3, 5) else 10)
        program.launch(5)
    timeline = program.timeline(tmp_path)
    assert timeline.counters["loader_start_s"] / US == approx([0, 0, 0, 5010, 0, 0])
    assert timeline.phases["data"][3] == approx(5010 * US)


def test_an_evaluation_is_an_event_and_its_loader_is_not_data(tmp_path):
    program = Program()
    for number in program.steps(3):
        program.pause(FETCH, 10)
        if number == 1:
            with program.span("validation"):
                program.pause(FETCH, 900)
    timeline = program.timeline(tmp_path)
    assert [(event.row, event.kind) for event in timeline.events] == [(1, "evaluation")]
    assert timeline.counters["evaluation_s"] / US == approx([0, 900, 0])
    assert timeline.phases["data"] / US == approx([10] * 3)


@pytest.mark.parametrize("slow", [4, 7])
def test_only_a_slow_last_step_is_put_down_to_the_profiler(tmp_path, slow):
    program = Program()
    for number in program.steps(8):
        program.idle(90_000 if number == slow else 10_000)
    (finding,) = stepprof.analyze(program.write_trace(tmp_path / "trace.json")).findings
    assert (finding.steps, "profiler's own stop" in finding.evidence) == ([slow], slow == 7)
