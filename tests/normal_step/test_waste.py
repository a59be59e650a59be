"""What every step pays gets its cause and its line, and a healthy model's work gets neither."""

import pytest

from tests.replay.scenarios import HEALTHY_MODELS, STEADY
from tests.support import alarms, finding_for, line_of

PROGRAM = "steady.py"


@pytest.mark.parametrize(
    ("name", "cause", "tag", "advice"),
    [
        ("batches_by_hand", "data_wait", "batches_by_hand", "DataLoader"),
        ("python_in_forward", "user_code", "band", "keep its result"),
        ("list_of_arrays", "user_code", "list_of_arrays", "np.stack"),
        ("pairwise_loss", "many_small_ops", "pairs", "broadcasting"),
        ("unfused_optimizer", "many_small_ops", "update", "fused=True"),
        ("costly_backward", "user_code", "frames", "unbind"),
        ("doubles", "precision", "model", ".float()"),
        ("padded", "padding", "model", "longest sequence"),
        ("padded_in_loader", "padding", "model", "longest sequence"),
        ("worker_computes", "data_wait", "worker_computes", "make this line cheaper"),
        ("self_log", "logging", "self_log", "log"),
    ],
)
def test_a_steady_cost_is_named_with_its_line_and_a_fix(run_of, name, cause, tag, advice):
    finding = finding_for(run_of(f"steady/{name}"), cause, "every_step")
    assert finding["site"]["line"] == line_of(PROGRAM, tag)
    assert advice in finding["fix"]
    assert finding["lost_is_bound"]


@pytest.mark.parametrize("name", STEADY.split())
def test_the_fixed_program_has_no_finding(replay, name):
    assert alarms(replay(f"steady/{name}_fixed")) == []


@pytest.mark.parametrize("name", HEALTHY_MODELS.split())
def test_a_healthy_model_has_no_finding_and_still_gets_its_account(run_of, name):
    report = run_of(f"healthy/{name}")
    assert [each for each in alarms(report) if each["pattern"] == "every_step"] == []
    step = report["normal_step"]
    assert sum(line["seconds"] for line in step["lines"]) == pytest.approx(step["seconds"])
    assert step["modules"] and "A normal step  " in report["text"]


def test_a_run_without_findings_says_no_stalls(replay):
    assert "No stalls" in replay("healthy/mlp")["text"]


def test_small_lines_with_one_cause_are_one_finding(replay):
    (finding,) = alarms(replay("steady/metric_of_many_lines"))
    first = line_of(PROGRAM, "metric_of_many_lines")
    lines = sorted(site["line"] for site in (finding["site"], *finding["together_with"]))
    assert lines == list(range(first, first + 4))


def test_a_bound_is_worded_as_one(replay):
    assert "could save up to" in replay("steady/python_in_forward")["text"]
    assert "could save up to" not in replay("host/user_code")["text"]


def test_subnormal_numbers_explain_a_slowdown(replay):
    finding = finding_for(replay("steady/subnormals"), "precision")
    assert finding["pattern"] == "shift" and abs(finding["steps"][0] - 101) <= 5
    assert "set_flush_denormal" in finding["fix"]


def test_backward_time_is_charged_to_the_forward_line_that_caused_it(replay):
    report = replay("steady/costly_backward")
    largest = report["normal_step"]["lines"][0]
    assert largest["site"]["line"] == line_of(PROGRAM, "frames")
    assert largest["seconds"] > 0.7 * report["normal_step"]["seconds"]
    assert report["phases"]["backward"] > 0.7 * report["steps"]["total_s"]


def test_batches_made_by_hand_are_a_part_of_other(replay):
    report = replay("steady/batches_by_hand")
    assert report["other"]["batches"] == pytest.approx(0.02 * 60, rel=0.15)
    assert sum(report["other"].values()) == pytest.approx(report["phases"]["other"], rel=0.02)


@pytest.mark.cuda
def test_an_average_that_goes_parameter_by_parameter_is_told_of_foreach(run_of):
    finding = finding_for(run_of("cuda/averages"), "many_small_ops")
    assert finding["site"]["line"] == line_of(PROGRAM, "averages")
    assert "_foreach_lerp_" in finding["fix"]
    assert "many_small_ops" not in [f["cause"] for f in run_of("cuda/averages_fixed")["findings"]]


@pytest.mark.cuda
def test_a_launch_bound_model_is_told_to_batch_or_compile(run_of):
    assert "torch.compile" in finding_for(run_of("cuda/launch_bound"), "many_small_ops")["fix"]


@pytest.mark.parametrize(
    ("name", "library"), [("keras", "keras"), ("baselines", "torch"), ("huggingface", "torch")]
)
def test_under_a_trainer_the_librarys_lines_are_named(run_of, name, library):
    step = run_of(f"trainers/{name}")["normal_step"]
    named = [line for line in step["lines"] if line["library_site"]]
    assert sum(line["seconds"] for line in named) > 0.5 * step["seconds"]
    assert any(f"/{library}/" in line["library_site"]["file"] for line in named[:3])


@pytest.mark.also_live
def test_the_update_of_keras_is_the_optimizers_phase(run_of):
    report = run_of("trainers/keras")
    assert report["phases"]["optimizer"] > 0.05 * report["steps"]["total_s"]


def test_throughput_is_given_where_the_batch_size_is_known(replay):
    step = replay("steady/padded_in_loader")["normal_step"]
    assert step["samples_per_s"] == pytest.approx(8 / step["seconds"], rel=0.01)
    assert replay("steady/padded")["normal_step"]["samples_per_s"] is None
