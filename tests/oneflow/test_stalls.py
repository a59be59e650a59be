import pytest

from tests.oneflow.running import line_of
from tests.support import alarms, finding_for

pytestmark = pytest.mark.oneflow


def causes(report):
    return {finding["cause"] for finding in report["findings"]}


@pytest.mark.also_live
def test_a_full_queue_is_a_wait_on_no_line(run_of):
    report = run_of("oneflow/queue")
    finding = finding_for(report, "queue_backpressure", "periodic")
    assert (finding["site"], finding["lost_s"]) == (None, 0)
    assert 15 < finding["period"] < 26  # half of the queue holds about 20 steps
    assert finding["waited_s"] > 0.5 * report["steps"]["true_cost_s"] * 20 * len(finding["steps"])
    assert report["steps"]["true_cost_s"] > 3 * report["steps"]["median_s"]
    assert "goes to matmul" in finding["evidence"]
    assert "by module, Net.heavy" in finding["evidence"]
    for other in report["findings"]:
        assert other is finding or not set(other["steps"]) & set(finding["steps"])


@pytest.mark.parametrize("name", ["queue", "neus"])
def test_the_true_cost_is_what_a_step_takes_in_a_synced_run(replay, name):
    # A machine's speed wanders between two runs, so this is never checked live.
    queued, synced = replay(f"oneflow/{name}"), replay(f"oneflow/{name}_synced")
    assert queued["steps"]["true_cost_s"] == pytest.approx(synced["steps"]["mean_s"], rel=0.3)


@pytest.mark.also_live
def test_syncing_each_step_shows_the_true_cost_and_no_stall(run_of):
    report = run_of("oneflow/queue_synced")
    assert "queue_backpressure" not in causes(report)
    assert "user_code" not in causes(report)  # The wait for the model is the model's time.
    assert report["steps"]["true_cost_s"] is None  # no step ran ahead
    assert report["phases"]["forward"] > 0.8 * report["steps"]["total_s"]
    assert "what a step really costs" not in [each["check"] for each in report["skipped_checks"]]


@pytest.mark.parametrize(
    ("kind", "cause"),
    [("sleep", "user_code"), ("lock", "user_code"), ("gc", "gc"), ("loader", "data_wait")],
)
def test_other_stalls_keep_their_cause_while_work_is_queued(run_of, kind, cause):
    finding = finding_for(run_of(f"oneflow/{kind}"), cause, "periodic")
    assert finding["period"] == pytest.approx(10, abs=0.1)
    assert kind == "loader" or finding["site"]["line"] == line_of("stalls.py", kind)
    assert "queue_backpressure" not in causes(run_of(f"oneflow/{kind}"))


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        pytest.param("item", "host_sync", marks=pytest.mark.also_live),
        ("numpy", "device_copy"),
        ("mask", "host_sync"),
    ],
)
def test_a_read_that_drains_the_queue_is_a_wait_on_its_line(run_of, kind, cause):
    report = run_of(f"oneflow/{kind}")
    finding = finding_for(report, cause, "periodic")
    assert finding["period"] == pytest.approx(10, abs=0.1)
    assert finding["site"]["line"] == line_of("stalls.py", kind)
    assert finding["lost_s"] < 0.3 * finding["waited_s"]
    assert report["steps"]["true_cost_s"] > 2 * report["steps"]["median_s"]
    assert "queue_backpressure" not in causes(report)


@pytest.mark.also_live
def test_extra_work_is_not_blamed_on_the_read_that_waits_for_it(run_of):
    (finding,) = [each for each in alarms(run_of("oneflow/work")) if each["pattern"] == "periodic"]
    assert (finding["cause"], finding["period"]) == ("user_code", pytest.approx(10, abs=0.1))
    assert finding["site"]["line"] == line_of("stalls.py", "work")


def test_validation_is_a_loss_though_its_time_is_in_reads(run_of):
    finding = finding_for(run_of("oneflow/validate"), "evaluation", "periodic")
    assert finding["site"]["line"] == line_of("stalls.py", "validate")
    assert finding["lost_s"] > 0.2 * run_of("oneflow/validate")["steps"]["total_s"]


def test_a_graph_made_in_the_loop_is_named(run_of):
    finding = finding_for(run_of("oneflow/compile"), "recompile")
    assert finding["site"]["line"] == line_of("stalls.py", "compile")


def test_a_run_too_short_to_fill_the_queue_says_that_its_times_mislead(run_of):
    skipped = run_of("oneflow/short")["skipped_checks"]
    assert "what a step really costs" in [each["check"] for each in skipped]


def test_forward_only_neus_stalls_on_the_queue(run_of):
    queued, synced = run_of("oneflow/neus"), run_of("oneflow/neus_synced")
    finding = finding_for(queued, "queue_backpressure", "periodic")
    assert finding["site"] is None
    assert 12 < finding["period"] < 22
    assert "NeuS.sdf" in finding["evidence"]
    assert finding["waited_s"] / len(finding["steps"]) > 10 * queued["steps"]["median_s"]
    assert queued["steps"]["true_cost_s"] > 1.5 * queued["steps"]["median_s"]
    assert not {"queue_backpressure", "user_code"} & set(causes(synced))


@pytest.mark.parametrize("name", ["neus", "neus_synced"])
def test_the_model_takes_about_what_a_step_really_costs(replay, name):
    step_s = replay("oneflow/neus_synced")["steps"]["median_s"]
    whole = replay(f"oneflow/{name}")["normal_step"]["modules"][0]
    assert (whole["type"], whole["forward_s"]) == ("NeuS", pytest.approx(step_s, rel=0.5))
