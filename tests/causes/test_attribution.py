"""Attribution on a fake clock."""

import numpy as np
import pytest

import stepprof
from tests.recording.writing import FakeRun

SITE = "/env/site-packages/"


@pytest.fixture
def run(tmp_path):
    run = FakeRun(tmp_path)
    run.work = run.stack(("train.py", 10, "main"))
    run.line = lambda line, *inner: run.stack(("train.py", line, "main"), *inner)
    return run


def summary(run):
    findings = stepprof.analyze(run.finish()).findings
    return [(f.cause, f.pattern, f.period, f.site and f.site.line) for f in findings]


def test_a_healthy_run_is_all_clear(run):
    for step in range(300):
        run.step((run.work, 1.0 if step == 0 else 0.03), data=0.001)
    report = stepprof.analyze(run.finish())
    assert (report.findings, report.slow_steps, report.steps.warmup) == ([], [], 1)
    assert "No stalls" in repr(report)


def test_two_causes_in_the_same_steps_are_two_findings(run):
    save = run.line(20, (SITE + "torch/serialization.py", 900, "save"))
    log = run.line(21, (SITE + "wandb/sdk/run.py", 50, "log"))
    for step in range(100):
        run.step((run.work, 0.03), *[(save, 1.0), (log, 0.2)] * (step % 10 == 9))
    assert summary(run) == [("checkpoint", "periodic", 10, 20), ("logging", "periodic", 10, 21)]


def test_one_period_at_two_offsets_is_not_half_the_period(run):
    first, second = run.line(20), run.line(30)
    for step in range(100):
        stalls = [(first, 0.5)] * (step % 10 == 4) + [(second, 0.4)] * (step % 10 == 9)
        run.step((run.work, 0.03), *stalls)
    assert summary(run) == [("user_code", "periodic", 10, 20), ("user_code", "periodic", 10, 30)]


def test_a_rarer_stall_on_the_same_beat_keeps_its_own_line(run):
    often, seldom = run.line(20), run.line(30)
    for step in range(250):
        stalls = [(often, 0.5)] * (step % 10 == 9) + [(seldom, 1.0)] * (step % 50 == 49)
        run.step((run.work, 0.03), *stalls)
    assert summary(run) == [("user_code", "periodic", 10, 20), ("user_code", "periodic", 50, 30)]


def test_the_lines_of_one_block_are_one_finding(run):
    block = [(run.line(20 + offset), 0.3 if offset == 2 else 0.1) for offset in range(5)]
    for step in range(100):
        run.step((run.work, 0.03), *block * (step % 10 == 9))
    assert summary(run) == [("user_code", "periodic", 10, 22)]


def test_a_step_that_is_slow_all_over_blames_no_line(run):
    lines = [run.line(line) for line in (11, 12, 13)]
    for step in range(100):
        run.step(*[(line, 0.3 if step % 10 == 9 else 0.01) for line in lines])
    (finding,) = stepprof.analyze(run.finish()).findings
    assert (finding.cause, finding.site, finding.period) == ("unknown", None, 10)
    assert "train.py:11" in finding.evidence


@pytest.mark.parametrize(("others_slow_too", "line"), [(True, None), (False, 11)])
def test_a_shift_blames_the_longest_line_only_if_it_alone_grew(run, others_slow_too, line):
    longest, other = run.line(11), run.line(12)
    for step in range(400):
        factor = 1 if step < 200 else 4
        run.step((longest, 0.035 * factor), (other, 0.015 * (factor if others_slow_too else 1)))
    assert [each[1:] for each in summary(run)] == [("shift", None, line)]


def test_a_machine_that_slows_a_little_raises_no_alarm(run):
    for step in range(300):
        run.step((run.work, 0.03 if step < 150 else 0.05))
    assert summary(run) == []


def test_a_library_that_only_wraps_the_loop_is_not_the_cause(run):
    agent = (SITE + "wandb/agents/pyagent.py", 300, "_run_job")
    stall = run.stack(agent, ("train.py", 20, "main"))
    for step in range(60):
        run.step((run.work, 0.03), *[(stall, 0.5)] * (step % 10 == 9))
    assert summary(run) == [("user_code", "periodic", 10, 20)]


def test_a_traced_step_is_no_spike(run):
    for step in range(60):
        run.step((run.work, 0.5 if step == 6 else 0.03), own=0.45 * (step == 6))
    assert stepprof.analyze(run.finish()).slow_steps == []


def test_two_slow_tries_at_tracing_a_normal_step_are_no_spikes(run):
    for step in range(60):
        traced = step in (6, 7)
        if traced:
            run.writer.note("trace", run.now, "normal", False)
        run.step((run.work, 0.3 if traced else 0.03), own=0.1 * traced)
    assert stepprof.analyze(run.finish()).slow_steps == []


def test_a_large_input_does_not_excuse_a_stall_that_it_cannot_explain(run):
    stall = run.line(20)
    for step in range(100):
        slow = step % 10 == 9
        run.step((run.work, 0.03), *[(stall, 2.0)] * slow, size=140 if slow else 100)
    assert summary(run)[0] == ("user_code", "periodic", 10, 20)


def test_handling_the_saved_file_is_part_of_the_checkpoint(run):
    opening = run.stack(("train.py", 19, "main", "with open(path, 'wb') as file:"))
    save = run.line(20, (SITE + "torch/serialization.py", 900, "save"))
    copy = run.stack(("train.py", 21, "main", "shutil.copyfile(path, best)"))
    for step in range(100):
        run.step((run.work, 0.03), *[(opening, 0.3), (save, 0.5), (copy, 0.4)] * (step % 10 == 9))
    assert summary(run) == [("checkpoint", "periodic", 10, 20)]


def test_a_final_save_does_not_halve_the_period(run):
    save = run.line(20, (SITE + "torch/serialization.py", 900, "save"))
    for step in range(1, 91):
        run.step((run.work, 0.03), *[(save, 0.5)] * (step in (20, 40, 60, 80, 90)))
    assert summary(run)[0] == ("checkpoint", "periodic", 20, 20)


def test_cold_caches_after_a_stall_are_no_second_finding(run):
    stall = run.line(20)
    for step in range(200):
        run.step((run.work, 0.005 if step % 10 else 0.012), *[(stall, 0.2)] * (step % 10 == 9))
    assert summary(run) == [("user_code", "periodic", 10, 20)]


def test_a_drift_stays_whole_past_a_busy_spell(run):
    hook = run.line(20)
    for step in range(600):
        factor = 1.6 if 225 <= step < 245 else 1
        run.step((run.work, 0.003 * factor), (hook, 5e-5 * (step + 1) * factor))
    (finding,) = [f for f in stepprof.analyze(run.finish()).findings if f.pattern == "drift"]
    assert (finding.site.line, finding.lost_s) == (20, pytest.approx(9, rel=0.15))


def test_each_of_two_evaluations_keeps_its_line(run):
    first, second = run.line(20), run.line(30)
    for step in range(1, 201):
        due = [stack for stack, period in ((first, 40), (second, 25)) if not step % period]
        passes = [(stack, 0.5) for stack in due]
        run.step((run.work, 0.03), *passes, evaluations=due)
    assert summary(run) == [("evaluation", "periodic", 25, 30), ("evaluation", "periodic", 40, 20)]


def test_a_sequence_of_times():
    times = 0.03 * np.random.default_rng(1).lognormal(0, 0.03, 500)
    times[9::10] += 1
    report = stepprof.analyze(iter(times.tolist())).to_dict()
    (finding,) = report["findings"]
    assert (finding["cause"], finding["period"], finding["site"]) == ("unknown", 10, None)
    assert finding["lost_s"] == pytest.approx(50, rel=0.01)
    assert report["slow_steps"] == finding["steps"] == list(range(9, 500, 10))
    assert report["steps"]["total_s"] == pytest.approx(times.sum())


@pytest.mark.parametrize("times", [[0.5], [0, 0, 0], [1, 1], [0.01] * 100, [5, 0.1, 0.1]])
def test_trivial_sequences(times):
    report = stepprof.analyze(times)
    assert (report.steps.count, report.findings) == (len(times), [])
    assert f"{len(times)} step" in repr(report)


@pytest.mark.parametrize("times", [[], [0.1, float("nan")], [0.1, -1], ["a"], [[1, 2]], None, 3])
def test_bad_sequences(times):
    with pytest.raises(stepprof.StepprofError, match="step"):
        stepprof.analyze(times)


def test_a_larger_input_on_a_device_blames_no_line_that_only_waited(run):
    waiting = run.line(20)
    for step in range(100):
        slow, start = step % 10 == 9, run.now
        run.step((run.work, 0.03), *[(waiting, 0.27)] * slow, size=1000 if slow else 100)
        run.device_work(start, run.now - start)
    assert summary(run) == [("larger_input", "periodic", 10, None)]


@pytest.mark.parametrize(("steps", "lines"), [(90, []), (900, [12])])
def test_a_mild_drift_blames_a_line_only_on_enough_samples(run, steps, lines):
    steady, growing = run.line(11), run.line(12)
    for step in range(steps):
        run.step((steady, 0.007), (growing, 1e-6 + 0.006 * step / steps))
    assert [line for *_, line in summary(run)] == lines


def downloads(run, stack, seconds, count=100):
    """Blocking copies that begin now. Returns their stretch."""
    run.writer.note(
        "call_site", stack, "aten::cpu", "device_copy", "cuda", stack, "to_host", "", "", 0
    )
    run.writer.row("calls", run.now + 0.001, stack, count, seconds, 3e8, 0.0, 0.0)
    return stack, seconds


def test_the_copies_of_a_save_are_part_of_it(run):
    save = run.line(20, (SITE + "safetensors/torch.py", 900, "save_file"))
    for step in range(100):
        run.step(
            *[downloads(run, save, 0.4), (save, 0.6)] if step % 10 == 9 else [], (run.work, 0.03)
        )
    assert summary(run) == [("checkpoint", "periodic", 10, 20)]


def test_work_on_many_large_copies_goes_with_them(run):
    line = run.line(20)
    for step in range(100):
        run.writer.row("host", run.now, run.now, run.now, 0, 0, 0, 0, 0, 0, 0)  # always computing
        run.step(
            *[downloads(run, line, 0.1), (line, 0.5)] if step % 10 == 9 else [], (run.work, 0.03)
        )
    assert summary(run) == [("device_copy", "periodic", 10, 20)]


@pytest.mark.parametrize(
    ("repeat_s", "repeat_size", "causes"),
    [(0.045, 16_000, ["new_shape"]), (0.2, 16_000, []), (0.045, 4_000, [])],
    ids=["repeats are quick", "repeats are no quicker", "repeats are smaller"],
)
def test_a_new_shape_in_nearly_every_step(run, repeat_s, repeat_size, causes):
    for step in range(100):
        if step % 13 == 7:
            run.step((run.work, repeat_s), size=repeat_size)
        else:
            run.step((run.work, 0.2), size=16_000 + step, is_new_shape=True)
    findings = stepprof.analyze(run.finish()).findings
    assert [each.cause for each in findings] == causes
    assert sum(each.lost_s for each in findings) == pytest.approx(
        92 * 0.155 * len(causes), rel=0.05
    )


@pytest.mark.parametrize(("ops", "warns"), [(500, False), (15_000, True)])
def test_a_sync_among_more_launches_than_the_queue_holds_may_save_less(run, ops, warns):
    line = run.line(20)
    run.writer.note("call_site", 1, "aten::item", "host_sync", "cuda", line, "to_host", "", "", 0)
    add = ["aten::add", "op", "cuda", run.work, None, "", "", 0]
    for step in range(30):
        if step == 6:
            run.writer.note("op", run.now, add, ops, 0.1, 0, 0, False)
            run.writer.note("trace", run.now, "normal", False)
        run.writer.row("calls", run.now + 0.001, 1, 1, 0.3, 0, 0.3, 0.3)
        run.step((line, 0.3), (run.work, 0.6))
    findings = {each.cause: each for each in stepprof.analyze(run.finish()).findings}
    assert set(findings) == ({"host_sync", "many_small_ops"} if warns else {"host_sync"})
    assert ("may save much less" in findings["host_sync"].evidence) == warns


@pytest.mark.parametrize(("shapes", "is_loop"), [("[64], [64]", True), ("[512, 512]", False)])
def test_on_a_slow_host_a_loop_of_small_ops_is_told_by_its_tensors(run, shapes, is_loop):
    line = run.line(20)
    multiply = ["aten::mul", "op", "cpu", line, None, shapes, "", 0]
    for step in range(60):
        if step == 6:
            run.writer.note("op", run.now, multiply, 1000, 0.07, 0, 0, False)
            run.writer.note("trace", run.now, "normal", False)
        run.step((line, 0.075), (run.work, 0.02))
    causes = [each.cause for each in stepprof.analyze(run.finish()).findings]
    assert ("many_small_ops" in causes) == is_loop
