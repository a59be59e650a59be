"""Losses that are easily missed, split or counted twice."""

import pytest

from tests.support import alarms, finding_for, line_of


def line(tag):
    return line_of("accounting.py", tag)


def describe(finding):
    return finding["pattern"], finding["cause"], finding["site"] and finding["site"]["line"]


def test_a_shift_on_one_line_is_found_though_the_step_does_not_double(run_of):
    (finding,) = alarms(run_of("accounting/shift_on_one_line"))
    assert describe(finding) == ("shift", "user_code", line("shift_on_one_line"))
    assert finding["steps"] == [80]
    assert finding["lost_s"] == pytest.approx(80 * 0.04, rel=0.15)


def test_a_line_that_computes_is_found_where_it_outgrew_the_rest_of_the_step(replay):
    found = alarms(replay("accounting/shift_in_computing"))
    (finding,) = [each for each in found if each["pattern"] != "every_step"]
    assert describe(finding) == ("shift", "user_code", line("shift_in_computing"))


@pytest.mark.parametrize(
    ("name", "until", "extra_s"), [("slow_start", 50, 0.04), ("long_slow_start", 140, 0.015)]
)
def test_a_slow_start_is_found(run_of, name, until, extra_s):
    report = run_of(f"accounting/{name}")
    (finding,) = alarms(report)
    assert describe(finding) == ("shift", "user_code", line(name))
    assert finding["faster"]
    assert finding["lost_s"] == pytest.approx(until * extra_s, rel=0.2)
    assert f"Until step {until}:" in report["text"]


def test_growth_that_resets_in_each_epoch_is_one_finding(replay):
    (finding,) = alarms(replay("accounting/growth_in_each_epoch"))
    assert describe(finding) == ("drift", "user_code", line("growth_in_each_epoch"))
    assert "3 times over" in finding["evidence"]


def test_a_measured_line_outranks_a_larger_input(run_of):
    (finding,) = alarms(run_of("accounting/stall_beside_a_larger_input"))
    assert describe(finding) == ("periodic", "user_code", line("stall_beside_a_larger_input"))


def test_a_save_on_an_evaluation_step_is_its_own_finding(run_of):
    report = run_of("accounting/save_after_validation")
    validation, save = finding_for(report, "evaluation"), finding_for(report, "checkpoint")
    assert validation["steps"] == save["steps"]
    assert validation["lost_s"] == pytest.approx(5 * 12 * 0.05, rel=0.15)
    assert save["lost_s"] == pytest.approx(5 * 0.15, rel=0.25)


def test_a_stall_shorter_than_the_sampling_interval_is_one_finding(replay):
    (finding,) = alarms(replay("accounting/short_stall"))
    assert describe(finding) == ("periodic", "user_code", line("short_stall"))
    assert finding["period"] == pytest.approx(7)


def test_the_wait_for_a_loader_is_promised_once(run_of):
    report = run_of("accounting/too_few_workers")
    promised = sum(each["lost_s"] for each in report["findings"] if each["cause"] == "data_wait")
    assert 0.7 * report["phases"]["data"] < promised <= report["phases"]["data"]


def test_a_rollout_is_not_evaluation(run_of):
    (finding,) = alarms(run_of("accounting/rollout"))
    assert describe(finding) == ("periodic", "user_code", line("simulator"))


@pytest.mark.cuda
def test_a_loader_can_save_only_what_the_device_idled(run_of):
    report = run_of("cuda/loader")
    idle_s = report["device"]["idle_fraction"] * report["steps"]["total_s"]
    assert 0 < finding_for(report, "data_wait")["lost_s"] <= 1.02 * idle_s


@pytest.mark.cuda
def test_a_stall_that_both_clocks_show_keeps_its_whole_saving(run_of):
    finding = finding_for(run_of("cuda/validation_with_reads"), "evaluation")
    assert finding["lost_s"] == pytest.approx(4 * 10 * 0.03, rel=0.2)
