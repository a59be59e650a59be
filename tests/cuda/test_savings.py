"""What a fix is promised to save, against what it did save. benchmarks/savings.py does so live."""

import json

import numpy as np
import pytest

from stepprof.analysis.replay import Step
from tests.support import alarms, finding_for, line_of

PROGRAM = "savings.py"
CAUSES = {
    "read_then_host_work": "host_sync",
    "next_sync_takes_over": "host_sync",
    "full_queue": "host_sync",
    "constant": "device_copy",
    "scaler": "host_sync",
    "loader_partly_hidden": "data_wait",
    "loader_after_a_read": "data_wait",
    "hidden_host_work": "data_wait",
    "work_outside_the_model": "data_wait",
}


def step_s(report):
    return json.loads(report["stdout"])["step_s"]


@pytest.mark.parametrize(("name", "cause"), CAUSES.items())
def test_the_first_finding_promises_what_its_fix_saved(replay, name, cause):
    report, fixed = replay(f"savings/{name}"), replay(f"savings/{name}_fixed")
    finding = report["findings"][0]
    assert (finding["pattern"], finding["cause"]) == ("every_step", cause)
    promised = finding["lost_s"] / report["steps"]["count"]
    assert promised == pytest.approx(step_s(report) - step_s(fixed), rel=0.2)
    least, most = finding["lost_range_s"]
    assert least <= finding["lost_s"] <= most


def test_a_wait_that_would_only_move_is_no_finding(replay):
    assert alarms(replay("savings/wait_moves_to_upload")) == []


@pytest.mark.cuda
@pytest.mark.also_live
def test_syncs_that_must_go_together_are_one_finding_with_advice_for_each(run_of):
    finding = finding_for(run_of("savings/next_sync_takes_over"), "host_sync", "every_step")
    assert finding["site"]["line"] == line_of(PROGRAM, "scalar_download")
    assert [site["line"] for site in finding["together_with"]] == [line_of(PROGRAM, "device_index")]
    assert "keep that number on the CPU" in finding["fix"]
    assert "shrink" not in finding["fix"] and "where" not in finding["fix"]


@pytest.mark.parametrize(("name", "advice"), [("scaler", "fused=True"), ("constant", "number")])
def test_the_advice_fits_the_op(replay, name, advice):
    finding = replay(f"savings/{name}")["findings"][0]
    assert finding["site"]["line"] == line_of(PROGRAM, name)
    assert advice in finding["fix"]


def test_the_floor_is_the_devices_work_wherever_it_was_launched(replay):
    assert replay("savings/read_then_host_work")["normal_step"]["floor_s"] == pytest.approx(
        0.018, rel=0.05
    )
    step = replay("savings/work_outside_the_model")["normal_step"]
    fixed = replay("savings/work_outside_the_model_fixed")
    assert step["floor_s"] == pytest.approx(step_s(fixed), rel=0.1)


def test_a_device_that_keeps_up_gets_a_range(replay):
    step = replay("cuda/launch_bound")["normal_step"]
    least, most = step["floor_range_s"]
    assert least < 0.2 * step["seconds"] and most > 0.7 * step["seconds"]
    assert least <= step["floor_s"] <= most
    assert replay("host/healthy")["normal_step"]["floor_s"] is None


def test_two_devices_that_work_in_turn_are_both_followed(replay):
    report = replay("savings/two_devices")
    assert report["source"]["device"].startswith("2 × ")
    assert report["normal_step"]["floor_s"] == pytest.approx(0.035, rel=0.05)
    assert (report["bound_by"], alarms(report)) == ("device", [])


def read_after_launching(launches):
    """The host launches for 10 ms what takes the device 50 ms, reads, and then works for 30 ms."""
    columns = [0, 0], [0.01, 0.03], [0.05, 0], [0, 0], [launches, 0]
    return Step(np.array([False, True]), *map(np.array, columns))


@pytest.mark.parametrize(("launches", "saved_s"), [(100, 0.03), (5120, 0.01), (51200, 0.001)])
def test_the_host_runs_ahead_by_no_more_than_the_queue_holds(launches, saved_s):
    step = read_after_launching(launches)
    assert step.seconds == pytest.approx(0.08)
    assert step.seconds - step.without_calls(step.drains).seconds == pytest.approx(saved_s)


def test_host_time_before_a_read_is_hidden_and_after_it_is_not():
    step = read_after_launching(100)
    assert step.with_less_host_time(np.array([0.01, 0])).seconds == pytest.approx(0.08)
    assert step.with_less_host_time(np.array([0, 0.01])).seconds == pytest.approx(0.07)
