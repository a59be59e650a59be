"""What a real driver refuses: calls in a forked child, during a capture, and after a failure."""

import json
import os
import sys
from pathlib import Path

import pytest

from tests.support import call, stepprof, write_script

pytestmark = pytest.mark.cuda
CHILDREN = Path(__file__).parent / "programs/children.py"
TRAINING = """
        import contextlib, ctypes, os, threading, time, torch, small, stepprof
        model, optimizer = small.make("cuda")
        batch = torch.ones(4, 16, device="cuda")
        def train(steps):
            for _ in range(steps):
                small.train(model, optimizer, batch)
"""


def run(folder, text, **env):
    script = write_script(folder, TRAINING + text)
    result = call([sys.executable, script], cwd=folder, env=env)
    assert (result.returncode, result.stderr.count("stepprof")) == (0, 0), result.stderr


def test_no_forked_child_aborts(tmp_path):
    result = stepprof("run", CHILDREN, cwd=tmp_path)
    assert (result.returncode, result.stdout) == (0, f"{[0] * 13}\n"), result.stderr
    assert "20 steps in" in result.stderr
    assert "CUDA" not in result.stderr and "stepprof:" not in result.stderr


def test_events_are_never_freed_and_later_recordings_use_the_same_ones(tmp_path):
    run(
        tmp_path,
        """
        import gc
        freed, made = [], []
        class Event(torch.cuda.Event):
            def __init__(self, **_):
                made.append(id(self))
            def __del__(self):
                freed.append(id(self))
        torch.cuda.Event = Event
        counts = []
        for _ in range(6):
            with stepprof.profile(quiet=True):
                train(12)
            counts.append(len(made))
        gc.collect()
        assert not freed and 0 < counts[-1] < 2 * counts[0], (freed, counts)
        """,
    )


def test_a_device_that_never_catches_up_does_not_make_events_without_end(tmp_path):
    run(
        tmp_path,
        """
        from stepprof.capture.pytorch.devices.event_pool import MAX_EVENTS
        made = []
        class Event(torch.cuda.Event):
            def __init__(self, **_):
                made.append(None)
            def query(self):
                return False
        torch.cuda.Event = Event
        with stepprof.profile(quiet=True) as prof:
            for _ in prof.steps(range(2 * MAX_EVENTS)):
                pass
        assert MAX_EVENTS / 2 < len(made) <= MAX_EVENTS, len(made)
        """,
    )


def test_a_captured_step_leaves_the_graph_whole_and_the_clock_running(tmp_path):
    run(
        tmp_path,
        """
        graph = torch.cuda.CUDAGraph()
        for options in ({}, {"sync_each_step": True}, {"trace_steps": range(30)}):
            with stepprof.profile(quiet=True, **options) as prof:
                train(10)
                with torch.cuda.graph(graph):
                    train(2)
                train(10)
            graph.replay()
            graph.reset()
            report = prof.report()
            assert report.steps.count == 22 and not report.notes, report
            assert "device time" not in [each.check for each in report.skipped_checks]
        """,
    )


@pytest.mark.parametrize("begins", ["inside the recording", "before it"])
def test_a_capture_on_another_thread_is_not_spoiled(tmp_path, begins):
    run(
        tmp_path,
        f"""
        is_inside = {begins == "inside the recording"}
        preview, graph, done = torch.nn.Linear(16, 4).cuda(), torch.cuda.CUDAGraph(), []
        has_begun, may_end = threading.Event(), threading.Event()
        @torch.no_grad()
        def capture():
            stream = torch.cuda.Stream()
            with torch.cuda.stream(stream):
                preview(batch)
            with torch.cuda.graph(graph, stream=stream):
                preview(batch)
                has_begun.set()
                may_end.wait()
            done.append(True)
        thread = threading.Thread(target=capture, daemon=True)
        def begin():
            thread.start()
            has_begun.wait()
        train(3)
        if not is_inside:
            begin()
        with stepprof.profile(quiet=True, sync_each_step=is_inside) as prof:
            train(10)
            if is_inside:
                begin()
            train(10)
            may_end.set()
            thread.join()
            train(10)
        assert done and prof.report().steps.device_median_s is not None
        """,
    )


def test_a_capture_on_a_second_device_is_not_spoiled(tmp_path):
    if not os.environ.get("CUDASIM") and pytest.importorskip("torch").cuda.device_count() < 2:
        pytest.skip("needs two devices")
    run(
        tmp_path,
        """
        second = *small.make("cuda:1"), torch.ones(4, 16, device="cuda:1")
        stream, graph = torch.cuda.Stream("cuda:1"), torch.cuda.CUDAGraph()
        with stepprof.profile(quiet=True):
            train(30)
            with torch.cuda.stream(stream):
                for _ in range(3):
                    small.train(*second)
            with torch.cuda.graph(graph, stream=stream):
                for _ in range(3):
                    small.train(*second)
            graph.replay()
        """,
        CUDASIM_DEVICES="2",
    )


@pytest.mark.parametrize("holds_update", [True, False])
@pytest.mark.parametrize("is_made_earlier", [False, True])
def test_each_replay_of_a_graph_is_a_step(tmp_path, holds_update, is_made_earlier):
    run(
        tmp_path,
        f"""
        holds_update, is_made_earlier = {holds_update}, {is_made_earlier}
        graph = torch.cuda.CUDAGraph()
        def capture():
            with torch.cuda.stream(torch.cuda.Stream()):
                train(3)
            optimizer.zero_grad()
            with torch.cuda.graph(graph):
                model(batch).sum().backward()
                if holds_update:
                    optimizer.step()
        if is_made_earlier:
            capture()
        with stepprof.profile(quiet=True) as prof:
            if not is_made_earlier:
                capture()
            for step in range(50):
                graph.replay()
                if not holds_update:
                    optimizer.step()
                time.sleep(0.3 if step % 10 == 4 else 0.01)
        report = prof.report()
        assert report.steps.count in ((50,) if is_made_earlier else (52, 53, 54)), report
        assert ("graph" in report.phases) == (holds_update or is_made_earlier), report
        assert (report.findings[0].cause, report.findings[0].period) == ("user_code", 10), report
        """,
    )


FAILING = """
        train({steps})
        labels = torch.full((4,), 1000, device="cuda")
        torch.nn.functional.cross_entropy(model(batch), labels)
        if os.environ.get("CUDASIM"):
            ctypes.CDLL(None).cudasim_fail()  # Simulated kernels check nothing.
        time.sleep(0.1)
        model(batch).sum().item()
"""


def test_a_kernel_that_fails_in_the_first_step_is_named_too(tmp_path):
    script = write_script(tmp_path, TRAINING + FAILING.format(steps=0))
    result = stepprof("run", script, cwd=tmp_path)
    assert result.returncode == 1
    assert "device failed" in result.stderr and "(CUDA error: device-side" in result.stderr


def test_after_a_failed_kernel_the_traceback_stands_alone_and_the_report_names_it(tmp_path):
    script = write_script(tmp_path, TRAINING + FAILING.format(steps=20))
    plain, profiled = call([sys.executable, script]), stepprof("run", script, cwd=tmp_path)
    assert profiled.returncode == plain.returncode == 1
    before, _, report = profiled.stderr.partition("\nThe program crashed with ")
    assert "\nThe device failed (CUDA error: device-side" in report
    assert before.count("\n") == plain.stderr.count("\n") and "stepprof" not in before
    assert "20 steps in" in " ".join(report.split())
    assert "No stalls" not in report and "timing events" not in report
    notes = json.loads(stepprof("report", "stepprof-runs", "--json", cwd=tmp_path).stdout)["notes"]
    assert "device-side assert triggered" in notes[0]


@pytest.mark.parametrize("layers", [3, 500])
def test_our_hooks_in_backward_start_no_collection_on_pytorch_s_thread(tmp_path, layers):
    run(
        tmp_path,
        f"""
        import gc
        model = torch.nn.Sequential(*(torch.nn.Linear(16, 16) for _ in range({layers}))).cuda()
        threads, kept = set(), []
        gc.callbacks.append(lambda *_: threads.add(threading.get_ident()))
        def nearly_collect(*_):
            gc.collect(0)
            kept.append([set() for _ in range(gc.get_threshold()[0] - 40)])
        model.register_forward_hook(nearly_collect)
        with stepprof.profile(quiet=True) as prof:
            train(20)
        assert threads == {{threading.get_ident()}} and prof.report().normal_step.modules
        """,
    )


def test_what_our_threads_keep_during_backward_starts_no_collection_in_our_hooks(tmp_path):
    run(
        tmp_path,
        """
        import gc
        from stepprof.capture.core.threads import collector_pause
        from stepprof.capture.pytorch import backward_split
        threads, kept, is_due = set(), [], []
        gc.callbacks.append(lambda *_: threads.add(threading.get_ident()))
        def keep_objects_as_the_sampler_does(*_):
            if is_due:
                is_due.clear()
                collector_pause.begin(0)
                kept.append([set() for _ in range(140)])
                collector_pause.end(0)
        backward_split._leave_gradients_alone = keep_objects_as_the_sampler_does
        def with_just_enough_for_the_hooks(allocations, make_room=backward_split.make_room):
            is_due.append(True)
            gc.collect(0)
            kept.append([set() for _ in range(gc.get_threshold()[0] - allocations - 20)])
            return make_room(allocations)
        backward_split.make_room = with_just_enough_for_the_hooks
        with stepprof.profile(quiet=True) as prof:
            train(20)
        assert threads == {threading.get_ident()} and prof.report().normal_step.modules
        """,
    )


def test_garbage_that_a_program_makes_in_backward_is_collected_there(tmp_path):
    run(
        tmp_path,
        """
        import gc, weakref
        class Cycle:
            def __init__(self):
                self.itself = self
        survived = []
        def litter(_):
            gc.collect(0)
            first = weakref.ref(Cycle())
            deadline = time.monotonic() + 5  # Our own threads pause the collector for a moment.
            while first() is not None and time.monotonic() < deadline:
                Cycle()
            survived.append(first() is not None)
        def hook_output(module, inputs, output):
            output.register_hook(litter)
        model.register_forward_hook(hook_output)
        with stepprof.profile(quiet=True) as prof:
            train(20)
        assert survived == [False] * 20 and prof.report().normal_step.modules
        """,
    )
