"""Advice on the collector, on evaluation and rollouts, on a device, and under a trainer."""

import pytest

from tests.support import alarms, finding_for, line_of


def test_freezing_is_advised_for_a_heap_that_set_up_made(replay):
    assert finding_for(replay("advice/collector_on_a_large_heap"), "gc")["change"] == "gc_freeze"


def test_freezing_is_not_advised_where_it_is_done(run_of):
    report = run_of("advice/collector_on_a_growing_heap")
    assert {each["change"] for each in report["findings"] if each["cause"] == "gc"} == {
        "gc_threshold"
    }


def test_evaluation_is_opened_up_by_line(run_of):
    finding = finding_for(run_of("advice/evaluation"), "evaluation")
    assert finding["change"] == "evaluate_less_often"
    lines = [line_of("advised_host.py", tag) for tag in ("scoring", "decoding")]
    assert all(f"advised_host.py:{each} (" in finding["evidence"] for each in lines)


def test_a_rollout_is_stated_once_with_its_whole_share(replay):
    report = replay("advice/rollout")
    (finding,) = alarms(report)
    steps = report["steps"]
    assert (finding["period"], finding["change"]) == (8, "wider_rollout")
    assert finding["lost_is_bound"] and "less often" not in finding["fix"]
    beyond_normal_s = steps["total_s"] - steps["count"] * steps["normal_s"]
    assert finding["lost_s"] == pytest.approx(beyond_normal_s, rel=0.15)


@pytest.mark.cuda
def test_batches_that_are_not_pinned_are(run_of):
    assert finding_for(run_of("advice/unpinned_loader"), "device_copy")["change"] == "pin_memory"


@pytest.mark.cuda
def test_an_optimizer_that_cannot_be_fused_is_not_told_to(run_of):
    finding = finding_for(run_of("advice/scaler_without_fusing"), "host_sync")
    assert finding["change"] == "no_scaler"
    assert "fused" not in finding["fix"]


def test_workers_are_the_trainers_own_setting(run_of):
    fix = finding_for(run_of("advice/trainer_without_workers"), "data_wait")["fix"]
    assert fix.startswith("pass dataloader_num_workers=") and "TrainingArguments" in fix


def test_logging_is_lightnings_own_setting(run_of):
    fix = finding_for(run_of("advice/lightning_logger"), "logging")["fix"]
    assert fix == "raise log_every_n_steps in the Trainer, which is 8 now."


def test_the_cost_of_self_log_is_not_put_down_to_that_setting(replay):
    assert finding_for(replay("steady/self_log"), "logging")["fix"].startswith("call self.log")


@pytest.mark.cuda
def test_a_trainers_syncs_are_told_apart_by_its_own_lines(run_of):
    finding = alarms(run_of("advice/trainer_as_it_comes"))[0]
    assert finding["site"]["line"] == line_of("advised_trainers.py", "train")
    assert "logging_nan_inf_filter=False" in finding["fix"]
    assert '"non_blocking": True' in finding["fix"]
    places = [finding["library_site"], *finding["together_with"]]
    assert len({each["line"] for each in places}) == 2
    assert all(each["file"].endswith("transformers/trainer.py") for each in places)
