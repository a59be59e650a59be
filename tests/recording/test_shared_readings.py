"""Short steps share one reading of the counters."""

import pytest

import stepprof
from tests.recording.writing import FakeRun

CPU_SHARE, STALL_S = 0.9, 0.05


def test_a_slow_step_gets_no_cpu_time_of_the_steps_that_share_its_reading(tmp_path):
    run, cpu_s = FakeRun(tmp_path), 0.0
    work, sleep = run.stack(("train.py", 10, "main")), run.stack(("train.py", 20, "main"))
    for step in range(200):
        if step % 10 == 0:
            run.writer.row("host", run.now, cpu_s, cpu_s, *[0.0] * 7)
        run.step((work, 0.005), *[(sleep, STALL_S)] * (step == 99))
        cpu_s += CPU_SHARE * 0.005
    report = stepprof.analyze(run.finish())
    by_step = report.timeline.counters["thread_cpu_s"]
    assert by_step[90:100] == pytest.approx(CPU_SHARE * 0.005, rel=0.2)
