"""The sampler charges each line its own time, and stays out of the program's way."""

import json
import sys
import threading

import pytest

from stepprof import analyze
from stepprof.api.sources import load
from stepprof.capture.core.live_steps import LiveSteps
from stepprof.capture.core.threads import hidden_thread
from stepprof.capture.sampling import other_threads
from stepprof.capture.sampling.gil.alarm import SKIPPED_CHECK
from tests.support import PROGRAMS, call, finding_for, line_of, write_script

pytestmark = [
    pytest.mark.fresh,
    pytest.mark.skipif(sys.platform != "linux", reason="prompt samples need Linux"),
]

# A sampler that waits for the GIL is off by 50 points or more here. The benchmark holds ours to 5.
TOLERANCE = 0.2


def run(program, *arguments):
    result = call([sys.executable, PROGRAMS / program, *arguments])
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout or "null")


def timeline_in(folder):
    (timeline,) = load(folder).timelines
    return timeline


def sampled_share(timeline, program, tag):
    line = line_of(program, tag)
    on_line = [
        any(frame.line == line and frame.file.endswith(program) for frame in stack)
        for stack in timeline.stacks
    ]
    samples = timeline.samples[timeline.samples["thread"] == 0]
    inside = [on_line[stack] for stack in samples["stack"]]
    return samples["seconds"][inside].sum() / samples["seconds"].sum()


@pytest.mark.parametrize(
    "arguments",
    [
        ["python=3,op=1,sleep=1"],
        ["python=3,op=1,sleep=1", "--thread"],
        ["c_call=4,op=2,sleep=2"],
    ],
    ids=["python", "off the main thread", "a call that holds the GIL"],
)
def test_each_line_gets_the_share_of_its_own_timer(tmp_path, arguments):
    timed = run("mixed_lines.py", *arguments, "--seconds", 1.5, "--out", tmp_path)["seconds"]
    timeline = timeline_in(tmp_path)
    sampled = {kind: sampled_share(timeline, "mixed_lines.py", kind) for kind in timed}
    expected = {kind: seconds / sum(timed.values()) for kind, seconds in timed.items()}
    assert sampled == pytest.approx(expected, abs=TOLERANCE)


@pytest.fixture(scope="module")
def short_python(tmp_path_factory):
    folder = tmp_path_factory.mktemp("short_python")
    return folder, run("short_python.py", folder)


@pytest.mark.parametrize("place", ["every_step", "in_stall", "in_dataset"])
def test_short_python_is_not_charged_to_the_next_op(short_python, place):
    folder, timed = short_python
    sampled = sampled_share(timeline_in(folder / place), "short_python.py", place)
    assert sampled == pytest.approx(timed[place], abs=TOLERANCE)


def test_a_stall_of_short_stretches_is_blamed_on_their_line(short_python):
    finding = finding_for(analyze(short_python[0] / "in_stall").to_dict(), "user_code")
    assert finding["site"]["line"] == line_of("short_python.py", "in_stall")


@pytest.mark.parametrize(("beside", "holds_gil"), [("python", True), ("no_gil", False)])
def test_only_a_thread_that_holds_the_gil_is_marked_so(tmp_path, beside, holds_gil):
    run("mixed_lines.py", "sleep=2", "--seconds", 1.5, "--beside", beside, "--out", tmp_path)
    samples = timeline_in(tmp_path).samples
    others = samples[samples["thread"] > 0]
    marked = others["seconds"][others["thread"] == 2].sum() / others["seconds"].sum()
    assert (marked > 0.5) == holds_gil


@pytest.mark.parametrize("scenario", ["blocked_signal", "unlisted", "switch_interval", "fork"])
def test_the_program_is_left_alone(tmp_path, scenario):
    run("around_sampler.py", tmp_path, scenario)


def test_a_second_recording_samples_promptly_too(tmp_path):
    run("around_sampler.py", tmp_path, "blocked_signal", "switch_interval")
    skipped = timeline_in(tmp_path / "switch_interval").skipped
    assert SKIPPED_CHECK not in [each.check for each in skipped]


@pytest.mark.parametrize("scenario", ["own_reference", "closed_timer"])
def test_where_prompt_samples_could_do_harm_they_are_a_skipped_check(tmp_path, scenario):
    run("around_sampler.py", tmp_path, scenario)
    timeline = timeline_in(tmp_path / scenario)
    assert SKIPPED_CHECK in [each.check for each in timeline.skipped]
    assert len(timeline.samples)


def test_the_sampler_s_own_polling_does_not_hide_a_standstill(tmp_path):
    run("around_sampler.py", tmp_path, "held_gil")
    assert timeline_in(tmp_path / "held_gil").counters["frozen_s"].sum() > 0.15


def test_a_pause_that_begins_while_the_sampler_is_awake_is_a_standstill(tmp_path):
    run("around_sampler.py", tmp_path, "stopped_in_a_sample")
    assert timeline_in(tmp_path / "stopped_in_a_sample").counters["frozen_s"].sum() >= 0.5


def test_a_busy_thread_gets_plain_waits_until_they_find_the_gil_free():
    others = other_threads.OtherThreads()
    others.busy = {1: 0.01}

    def may_compete(now, late_share, was_prompt):
        others.judge(now, late_share, False, was_prompt)
        return others.may_compete

    assert may_compete(1.0, 0.0, True)
    assert may_compete(1.1, 1.0, False)
    assert may_compete(1.2, 0.0, False)
    assert not may_compete(1.3, 0.0, False)
    assert not may_compete(1.4, 0.0, True)
    assert may_compete(1.4 + other_threads.CLEARED_FOR_S, 0.0, True)


def test_a_hidden_thread_is_known_by_its_native_id_while_it_runs():
    done, own_id = threading.Event(), []
    thread = hidden_thread.HiddenThread(
        lambda: (own_id.append(threading.get_native_id()), done.wait())
    )
    thread.start()
    running = set(hidden_thread.native_ids)
    done.set()
    thread.join(timeout=30)
    assert running - hidden_thread.native_ids == set(own_id) != set()


def test_the_typical_step_can_be_read_while_steps_are_added():
    steps = LiveSteps()
    starts = steps.finder.starts
    for second in range(20):
        starts.add(float(second))

    def cut_at_each_instruction(frame, event, argument):  # wherever another thread could run
        frame.f_trace_opcodes = True
        starts.add(starts.current + 1)
        return cut_at_each_instruction

    tracer = sys.gettrace()
    sys.settrace(cut_at_each_instruction)
    try:
        typical = steps.typical()
    finally:
        sys.settrace(tracer)
    assert typical == 1


def test_a_stall_that_begins_while_the_file_is_flushed_keeps_its_line(tmp_path):
    """Nearly every flush here gives the GIL to a collection, which keeps it for long."""
    script = """
        import gc, stepprof
        heap = [[number] for number in range(3_000_000)]
        with stepprof.profile("runs", quiet=True) as prof:
            for step in prof.steps(range(300)):
                sum(range(3000))
                if step % 10 == 9:
                    gc.collect()
    """
    assert call([sys.executable, write_script(tmp_path, script)], cwd=tmp_path).returncode == 0
    events = [each for each in timeline_in(tmp_path / "runs").events if each.seconds > 0.03]
    named = [each for each in events if each.stack and each.stack[-1].source == "gc.collect()"]
    assert len(events) == 30 and len(named) >= 27
