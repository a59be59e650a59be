"""Syncs, copies, allocations, CPU ops and the device's time."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from stepprof.importers.activity.intervals import Cover
from stepprof.importers.activity.stacks import parse_frame
from stepprof.recording.frames import user_frame
from stepprof.recording.model import OUTSIDE
from tests.importers.traces.programs import (
    AUTOGRAD,
    FETCH,
    MAIN,
    US,
    WORKERS_FETCH,
    Program,
    calls_of,
    training,
)


def test_a_memcpy_and_its_sync_are_one_call(tmp_path):
    timeline = training(steps=3).timeline(tmp_path)
    reads = calls_of(timeline, op="aten::item", kind="host_sync")
    uploads = calls_of(timeline, op="aten::to", kind="device_copy", direction="to_device")
    assert reads["count"].tolist() == uploads["count"].tolist() == [1, 1, 1]
    assert uploads["bytes"].tolist() == [4096] * 3
    assert calls_of(timeline, op="cudaDeviceSynchronize")["row"].tolist() == [OUTSIDE]
    assert timeline.calls["count"].sum() == timeline.device_totals.syncs == 7
    assert timeline.totals["copy"]["DtoH"].calls == 3


def test_a_pinned_copy_does_not_block_and_the_sync_after_it_is_explicit(tmp_path):
    program = Program()
    for _ in program.steps(2):
        program.copy("aten::to", "HtoD", 4096, blocking=False)
        program.sync("cudaStreamSynchronize")
    sites = program.timeline(tmp_path).call_sites
    assert [(site.op, site.kind) for site in sites] == [("cudaStreamSynchronize", "host_sync")]


@pytest.mark.parametrize(("host_work", "idle"), [(0, 10), (400, 410), (5000, 1000)])
def test_idle_time_after_a_wait_is_at_most_the_wait(tmp_path, host_work, idle):
    program = Program()
    for _ in program.steps(3):
        program.launch(1000)
        program.sync()
        program.idle(host_work)
    first = program.timeline(tmp_path).calls[0]
    assert (first["waited_s"], first["idle_s"]) == approx((1000 * US, idle * US))


def test_of_two_syncs_the_one_that_waited_gets_the_idle_time(tmp_path):
    program = Program()
    for _ in program.steps(3):
        program.launch(1000)
        program.sync()
        program.sync("cudaStreamSynchronize")
        program.idle(400)
    timeline = program.timeline(tmp_path)
    assert calls_of(timeline, op="cudaDeviceSynchronize")["idle_s"][0] == approx(410 * US)
    assert calls_of(timeline, op="cudaStreamSynchronize")["idle_s"][0] == 0


def test_gaps_between_queued_kernels_and_a_wait_for_workers_are_not_the_syncs(tmp_path):
    program = Program()
    for _ in program.steps(3):
        program.pause(WORKERS_FETCH, 3000)
        for _ in range(10):
            program.launch(500)
            program.device_free += 30
        program.sync()
    assert program.timeline(tmp_path).calls["idle_s"][0] == approx(10 * US)


def test_cpu_ops_are_those_that_compute_while_the_device_idles(tmp_path):
    program = Program()
    for _ in program.steps(3):
        with program.span(FETCH):
            program.pause("aten::stack", 500, "cpu_op")
        program.pause("aten::linspace", 400, "cpu_op")
        with program.span("aten::reshape", "cpu_op"):
            program.pause("aten::view", 300, "cpu_op")
        with program.span("Optimizer.step#Adam.step"):
            program.pause("aten::add_", 100, "cpu_op")
        program.launch(2000)
        program.pause("aten::hidden_behind_the_kernel", 1000, "cpu_op")
        program.sync()
    timeline = program.timeline(tmp_path)
    assert [s.op for s in timeline.call_sites if s.kind == "cpu_op"] == ["aten::linspace"]
    assert calls_of(timeline, kind="cpu_op", device="cpu")["seconds"] == approx([400 * US] * 3)


def test_an_op_whose_launch_was_not_traced_is_not_on_the_cpu(tmp_path):
    program = Program()
    for _ in program.steps(3):
        program.launch(5)
        with program.span("aten::conv2d", "cpu_op"):
            program.idle(500)
            program.link += 1
            program.queue("kernel", "through the driver", 5)
    assert not len(calls_of(program.timeline(tmp_path), kind="cpu_op"))


def test_allocations_are_counted_by_step_under_their_op(tmp_path):
    program = Program()
    for number in program.steps(3):
        with program.span("aten::cat", "cpu_op"):
            for _ in range(number):
                program.call("cudaMalloc", 200)
            program.launch(5)
    timeline = program.timeline(tmp_path)
    assert timeline.counters["device_allocs"].tolist() == [0, 1, 2]
    assert calls_of(timeline, op="cudaMalloc in aten::cat", kind="allocator")["count"].sum() == 3


def test_a_background_threads_wait_holds_no_step_up(tmp_path):
    program = training()
    program.thread = 999
    program.add("cuda_runtime", "cudaEventSynchronize", 1_000_400, 900)
    timeline = program.timeline(tmp_path)
    assert not len(calls_of(timeline, op="cudaEventSynchronize"))
    assert timeline.totals["cuda_call"]["cudaEventSynchronize"].calls == 1


def test_a_lagging_device_is_timed_on_its_own_clock(tmp_path):
    program = Program()
    for _ in program.steps(5):
        program.launch(1000)
    timeline = program.timeline(tmp_path)
    assert timeline.duration_s == approx([10 * US] * 5)
    assert timeline.counters["device_s"] == approx([1000 * US] * 5)
    assert timeline.counters["device_span_s"][1:] == approx([1000 * US] * 4)


def test_a_sync_in_backward_gets_the_line_that_called_backward(tmp_path):
    program = Program()
    for _ in program.steps(2):
        with program.function("train.py(30): train"), program.function("torch/_tensor.py(5): f"):
            program.thread = AUTOGRAD
            program.launch(100)
            program.copy("aten::item", "DtoH", 1)
            program.thread = MAIN
    (site,) = program.timeline(tmp_path).call_sites
    assert user_frame(site.stack)[:3] == ("train.py", 30, "train")


def test_stacks_noted_on_ops_give_lines_and_samples(tmp_path):
    program = Program()
    stack = "/env/site-packages/torch/nn/linear.py(9): forward;net.py(12): f;run.py(3): <module>"
    for _ in program.steps(2):
        program.launch(5, **{"Call stack": stack})
    timeline = program.timeline(tmp_path)
    assert [user_frame(stack)[:2] for stack in timeline.stacks] == [("net.py", 12)]
    assert timeline.samples["seconds"] == approx([10 * US] * 2)


@pytest.mark.parametrize(
    ("path", "user"),
    [
        *((path, True) for path in ["train.py", "code/net.py", "datasets/coco.py", "/w/json/a.py"]),
        *((path, False) for path in ["weakref.py", "json/encoder.py", "transformers/trainer.py"]),
    ],
)
def test_shortened_paths_are_told_from_the_users(path, user):
    assert parse_frame(f"{path}(3): f").user is user


INTERVALS = st.lists(st.tuples(st.integers(0, 60), st.integers(0, 60)), max_size=8)


@settings(derandomize=True, deadline=None)
@given(INTERVALS, INTERVALS, st.integers(0, 60), st.integers(0, 60))
def test_a_cover_agrees_with_sets_of_moments(some, others, start, end):
    def both(intervals):
        starts, ends = np.array(intervals, np.int64).reshape(-1, 2).T
        return Cover(starts, ends), {t for a, b in intervals for t in range(a, b)}

    (cover, moments), (other, taken) = both(some), both(others)
    assert cover.total == len(moments)
    assert cover.without(other).total == len(moments - taken)
    assert set(np.flatnonzero(cover.holds(np.arange(61)))) == moments
    assert cover.within(np.array([start]), np.array([end])) == len(moments & set(range(start, end)))
