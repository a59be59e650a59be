import pytest

import stepprof
from tests.oneflow.running import PROGRAMS, line_of, record, record_several
from tests.support import alarms, finding_for

pytestmark = pytest.mark.oneflow

KINDS = ("sleep", "lock", "gc", "loader", "item", "numpy", "mask", "validate")


@pytest.fixture(scope="module")
def reports(tmp_path_factory, oneflow_python):
    programs = {kind: f"stalls.py {kind} 62" for kind in KINDS}
    programs |= {
        "queue": "stalls.py queue 120",
        "work": "stalls.py work 82 --read",
        "compile": "stalls.py compile 22 --read",
        "short": "stalls.py none 30",
    }
    folder = record_several(tmp_path_factory.mktemp("stalls"), oneflow_python, programs)
    return {name: stepprof.analyze(folder / name).to_dict() for name in programs}


def causes(report):
    return {finding["cause"] for finding in report["findings"]}


def test_a_full_queue_is_a_wait_on_no_line(reports):
    report = reports["queue"]
    finding = finding_for(report, "queue_backpressure", "periodic")
    assert (finding["site"], finding["lost_s"]) == (None, 0)
    assert 15 < finding["period"] < 26  # half of the queue holds about 20 steps
    assert finding["waited_s"] > 0.5 * report["steps"]["true_cost_s"] * 20 * len(finding["steps"])
    assert report["steps"]["true_cost_s"] > 3 * report["steps"]["median_s"]
    assert "goes to matmul" in finding["evidence"]
    assert "by module, Net.heavy" in finding["evidence"]
    for other in report["findings"]:
        assert other is finding or not set(other["steps"]) & set(finding["steps"])


def test_syncing_each_step_shows_the_true_cost_and_no_stall(tmp_path, oneflow_python):
    options = ["--sync-each-step"]
    record(tmp_path, oneflow_python, PROGRAMS / "stalls.py", "queue", 30, options=options)
    report = stepprof.analyze(tmp_path / "runs").to_dict()
    assert "queue_backpressure" not in causes(report)
    assert report["steps"]["true_cost_s"] is None  # no step ran ahead
    assert report["phases"]["forward"] > 0.8 * report["steps"]["total_s"]
    assert "what a step really costs" not in [each["check"] for each in report["skipped_checks"]]


@pytest.mark.parametrize(
    ("kind", "cause"),
    [("sleep", "user_code"), ("lock", "user_code"), ("gc", "gc"), ("loader", "data_wait")],
)
def test_other_stalls_keep_their_cause_while_work_is_queued(reports, kind, cause):
    finding = finding_for(reports[kind], cause, "periodic")
    assert finding["period"] == pytest.approx(10, abs=0.1)
    assert kind == "loader" or finding["site"]["line"] == line_of("stalls.py", kind)
    assert "queue_backpressure" not in causes(reports[kind])


@pytest.mark.parametrize(
    ("kind", "cause"), [("item", "host_sync"), ("numpy", "device_copy"), ("mask", "host_sync")]
)
def test_a_read_that_drains_the_queue_is_a_wait_on_its_line(reports, kind, cause):
    report = reports[kind]
    finding = finding_for(report, cause, "periodic")
    assert finding["period"] == pytest.approx(10, abs=0.1)
    assert finding["site"]["line"] == line_of("stalls.py", kind)
    assert finding["lost_s"] < 0.3 * finding["waited_s"]
    assert report["steps"]["true_cost_s"] > 2 * report["steps"]["median_s"]
    assert "queue_backpressure" not in causes(report)


def test_extra_work_is_not_blamed_on_the_read_that_waits_for_it(reports):
    (finding,) = [each for each in alarms(reports["work"]) if each["pattern"] == "periodic"]
    assert (finding["cause"], finding["period"]) == ("user_code", pytest.approx(10, abs=0.1))
    assert finding["site"]["line"] == line_of("stalls.py", "work")


def test_validation_is_a_loss_though_its_time_is_in_reads(reports):
    finding = finding_for(reports["validate"], "evaluation", "periodic")
    assert finding["site"]["line"] == line_of("stalls.py", "validate")
    assert finding["lost_s"] > 0.2 * reports["validate"]["steps"]["total_s"]


def test_a_graph_made_in_the_loop_is_named(reports):
    finding = finding_for(reports["compile"], "recompile")
    assert finding["site"]["line"] == line_of("stalls.py", "compile")


def test_a_run_too_short_to_fill_the_queue_says_that_its_times_mislead(reports):
    assert "what a step really costs" in [e["check"] for e in reports["short"]["skipped_checks"]]
