"""What a report says of the model's own work. The device's times are simulated."""

import json

import pytest

from stepprof.analysis.analyze import analyze_recording
from stepprof.analysis.changes import Facts, applicable_changes
from stepprof.api.sources import load
from stepprof.cli import main
from stepprof.features.work.watching.graph_breaks import describe_reason
from stepprof.features.work.worth_trying import worth_trying
from stepprof.render.terminal import to_text
from tests.replay import store
from tests.support import finding_for, line_of

FLOAT32_RATE, BFLOAT16_RATE = 10e12, 80e12  # These are the simulator's.
PRODUCT = 2 * 2048**3


def line(tag):
    return line_of("model_work.py", tag)


def suggested(report):
    return {each["change"]: each for each in report["worth_trying"]}


@pytest.fixture
def on_card(tmp_path):
    """Analyses a recording as if it had been made on this card, with these settings."""

    def analyze(name, device="NVIDIA A100-SXM4-40GB", facts=None, **settings):
        recording = load(store.unpack(f"work/{name}", tmp_path))
        for timeline in recording.timelines:
            timeline.device = device
            timeline.settings.update(facts or {})
            for entry in timeline.entries:
                entry.fields.update(settings if entry.kind == "work_step" else {})
        return analyze_recording(recording)

    return analyze


@pytest.mark.parametrize(
    ("name", "rate", "dtype"),
    [
        ("float32", FLOAT32_RATE, "float32"),
        ("mixed", BFLOAT16_RATE, "bfloat16"),
        ("attention", FLOAT32_RATE, "float32"),
    ],
)
def test_each_module_has_the_simulator_s_rate(replay, name, rate, dtype):
    work = replay(f"work/{name}")["work"]
    assert len(work["modules"]) == 4 and work["mfu"] is None
    for module in work["modules"]:
        assert (module["flops_per_s"], module["dtype"]) == (pytest.approx(rate, rel=0.1), dtype)


def test_float32_products_get_bf16_and_tf32(replay):
    report = replay("work/float32")
    assert suggested(report).keys() == {"bf16", "tf32"} and report["findings"] == []
    for each in report["worth_trying"]:
        assert each["site"]["line"] == line("float32")
        assert 0.8 < each["at_most_s"] / report["normal_step"]["seconds"] < 1.01
    assert "Worth trying: bf16" in report["screen"] and "torch.autocast" in report["screen"]


def test_a_device_that_works_for_most_of_a_host_bound_step_still_gets_bf16(on_card):
    report = on_card("float32")
    report.bound_by = "host"
    report.normal_step.seconds *= 1.5
    assert [each.change for each in worth_trying(report)] == ["bf16", "tf32"]
    report.normal_step.seconds *= 2
    assert worth_trying(report) == []


def test_a_well_tuned_job_gets_nothing_and_is_near_its_limit(on_card):
    report = on_card("mixed", "NVIDIA A10")
    assert report.worth_trying == [] and report.findings == []
    assert report.to_dict()["work"]["mfu"] == pytest.approx(80 / 125, rel=0.1)
    assert "near what this card can do" in to_text(report)


def test_the_mfu_is_of_the_peak_for_the_type_in_use(on_card):
    report = on_card("float32")
    work, step_s = report.to_dict()["work"], report.normal_step.seconds
    assert (work["flops"], work["peak_flops_per_s"]) == (8 * PRODUCT, pytest.approx(19.5e12))
    assert work["mfu"] == pytest.approx(8 * PRODUCT / step_s / 19.5e12)
    assert "near what this card" not in to_text(report)
    bounds = {each.change: each.at_most_s for each in report.worth_trying}
    assert bounds["tf32"] == pytest.approx(step_s * (1 - 19.5 / 156), rel=0.05)


@pytest.mark.parametrize(
    ("settings", "changes", "words"),
    [
        ({"tf32_products": True}, ["bf16"], "torch.bfloat16"),
        ({"is_rocm": True}, ["bf16"], "torch.bfloat16"),
        ({"generation": 7}, ["bf16"], "torch.float16"),
        ({"generation": 6}, [], ""),
    ],
)
def test_a_type_is_advised_only_where_the_card_has_it_and_it_is_off(
    on_card, settings, changes, words
):
    found = on_card("float32", None, **settings).worth_trying
    assert [each.change for each in found] == changes
    assert all(words in each.fix for each in found)


def test_a_trainer_s_own_argument_is_advised(on_card):
    assert "bf16=True" in on_card("float32", facts={"trainer": "huggingface"}).worth_trying[0].fix


@pytest.mark.parametrize(
    ("facts", "settings", "changes"),
    [
        ({}, {}, {"channels_last", "cudnn_benchmark"}),
        ({"cudnn_benchmark": True}, {}, {"channels_last"}),
        ({}, {"deterministic": True}, {"channels_last"}),
        ({}, {"tf32_convolutions": False}, {"cudnn_benchmark", "tf32"}),
        ({}, {"is_rocm": True}, set()),
    ],
)
def test_convolutions_get_what_cudnn_could_do_better(on_card, facts, settings, changes):
    report = on_card(
        "convnet", None, facts, **{"cudnn": True, "tf32_convolutions": True} | settings
    )
    assert {each.change for each in report.worth_trying} == {"bf16", *changes}
    assert changes <= {each.name for each in applicable_changes(Facts(report.run))}


def test_attention_that_is_written_out_is_named(replay):
    report = replay("work/attention")
    found = suggested(report)["fused_attention"]
    assert found["site"]["line"] == line("attention")
    assert found["at_most_s"] == pytest.approx(12 * 4 * 2048**2 * 512 / FLOAT32_RATE, rel=0.1)
    tokens = report["work"]["tokens_per_s"] * report["normal_step"]["seconds"]
    assert tokens == pytest.approx(4 * 2048)


def test_much_elementwise_work_gets_compile(run_of):
    found = suggested(run_of("work/elementwise"))
    assert list(found) == ["compile"] and found["compile"]["site"]["line"] == line("elementwise")


def test_a_graph_break_has_its_line_and_count(run_of):
    report = run_of("work/graph_break")
    (found,) = report["work"]["graph_breaks"]
    assert (found["site"]["line"], found["count"]) == (line("graph_break"), 6)
    mend = suggested(report)["mend_graph_break"]
    assert mend["site"] == found["site"] and mend["at_most_s"] < report["normal_step"]["seconds"]
    assert "compile" not in suggested(report)
    calls = {line("first_region"): 0, line("second_region"): 0}
    for region in report["work"]["regions"]:
        calls[region["site"]["line"]] += region["calls"]
        assert region["forward_s"] > 0 and region["backward_s"] > 0
    assert list(calls.values()) == [6, 6]


def test_a_whole_graph_has_the_same_operations_and_no_break(replay):
    whole, broken = replay("work/whole_graph"), replay("work/graph_break")
    assert whole["work"]["flops"] == broken["work"]["flops"] == 17 * 2 * 64 * 32 * 32
    assert whole["work"]["graph_breaks"] == [] and len(whole["work"]["regions"]) == 1
    assert suggested(whole).keys() <= {"fused_optimizer"}


@pytest.mark.parametrize(
    "message",
    [
        "call_function BuiltinVariable(print) [ConstantVariable(str: 'hunter2')] {}",
        "Failed to trace builtin operator\n  Explanation: it was given 'hunter2'",
        "'hunter2' is not supported",
    ],
)
def test_a_break_s_reason_quotes_no_value(message):
    assert "hunter" not in describe_reason(message)


def test_gradients_of_a_source_cost_what_freezing_it_saves(replay):
    report, fixed = replay("work/source"), replay("work/frozen_source")
    finding = finding_for(report, "unused_gradients")
    saved_s = report["normal_step"]["seconds"] - fixed["normal_step"]["seconds"]
    assert (finding["site"]["line"], finding["change"]) == (line("source"), "freeze_unused")
    assert finding["lost_s"] / report["steps"]["count"] == pytest.approx(saved_s, rel=0.15)
    assert "other modules" not in finding["evidence"] and fixed["findings"] == []


def test_gradients_that_must_pass_through_a_judge_are_not_blamed(replay):
    report = replay("work/judge")
    finding = finding_for(report, "unused_gradients")
    assert finding["site"]["line"] == line("judge")
    each_s = finding["lost_s"] / report["steps"]["count"]
    assert each_s == pytest.approx(4 * PRODUCT / FLOAT32_RATE, rel=0.15)


def test_a_gan_has_no_unused_gradients(replay):
    report = replay("work/gan")
    assert report["findings"] == [] and report["work"]["flops"] == (5 + 5 + 6) * PRODUCT


def test_each_rank_has_its_rate_and_the_job_their_sum(on_card):
    work = on_card("ranks").to_dict()["work"]
    assert [each["flops"] for each in work["ranks"]] == [5 * 2 * 8192 * 1024**2] * 2
    assert work["job"]["flops_per_s"] == pytest.approx(2 * work["flops_per_s"])
    assert work["job"]["mfu"] == pytest.approx(work["mfu"])


def test_the_user_s_peak_gives_an_unknown_card_an_mfu(tmp_path, capsys):
    folder = str(store.unpack("work/float32", tmp_path))
    assert main(["report", folder, "--json", "--peak-tflops", "20"]) == 0
    assert json.loads(capsys.readouterr().out)["work"]["mfu"] == pytest.approx(0.5, rel=0.1)
    assert main(["report", folder, "--peak-tflops", "nan"]) == 2
    assert "--peak-tflops takes a number" in capsys.readouterr().err


def test_the_picture_has_the_card_s_limits(on_card):
    section = next(each for each in on_card("attention").sections if each.key == "work")
    (plot,) = section.plots()
    assert {each.name for each in plot.points} == {"attention", "attention.inward", "head"}
    assert {each.value for each in plot.limits} == {19.5e12, 312e12}


def test_oneflow_s_traced_step_is_counted(run_of):
    report = run_of("work/oneflow")
    assert report["work"]["flops"] == 2 * 512 * 1024 * (2 * 1024 + 3 * 64)
    assert [each["name"] for each in report["work"]["modules"]] == ["", "0", "1"]
    assert report["worth_trying"] == []
