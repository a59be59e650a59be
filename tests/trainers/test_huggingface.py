import importlib.util

import pytest

from tests import support
from tests.trainers import runs

pytestmark = pytest.mark.skipif(
    not importlib.util.find_spec("transformers"), reason="needs transformers"
)
PROGRAM = runs.PROGRAMS / "train_huggingface.py"


@pytest.fixture
def report(run_of):
    return run_of("trainers/huggingface")


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return runs.with_callback(tmp_path_factory.mktemp("callback"), PROGRAM)


@pytest.mark.also_live
def test_steps_are_updates_and_neither_micro_batches_nor_evaluation(report):
    assert runs.numbers(report["source"]["path"]) == list(range(1, 71))
    assert "Steps: the Trainer's global_step" in report["text"]
    assert all(seconds > 0 for seconds in report["phases"].values())


@pytest.mark.parametrize(
    ("cause", "period"), [("checkpoint", 10), ("evaluation", 13), ("logging", 17)]
)
@pytest.mark.also_live
def test_each_stall_is_named_on_the_trainers_own_steps(report, cause, period):
    runs.assert_on_beat(support.finding_for(report, cause, "periodic"), range(period, 71, period))


@pytest.mark.parametrize(("cause", "function"), [("checkpoint", "_save"), ("evaluation", "eval")])
def test_the_trainers_frame_stands_beside_the_users_line(report, cause, function):
    finding = support.finding_for(report, cause)
    assert finding["site"]["line"] == support.line_of(PROGRAM, "train")
    assert finding["library_site"]["file"].endswith("transformers/trainer.py")
    assert finding["library_site"]["function"].startswith(function)


def test_the_callback_records_each_run_and_changes_nothing(results):
    assert results["same"]
    assert results["copy"] is None
    assert runs.numbers(results["first"]) == list(range(1, 21))
    assert results["text"].count("Steps: the Trainer's global_step") == 2


def test_numbers_go_on_after_resuming(results):
    assert runs.numbers(results["resumed"]) == list(range(21, 33))


@pytest.mark.cuda
def test_three_epochs_with_workers_on_a_device(tmp_path):
    report = support.diagnose(tmp_path, runs.PROGRAMS / "huggingface_on_device.py")
    assert runs.numbers(report["source"]["path"]) == list(range(1, 61))
    for cause, period in (("checkpoint", 11), ("evaluation", 13)):
        finding = support.finding_for(report, cause, "periodic")
        # The Trainer saves once more after its last step, and that save joins the others.
        steps = [step for step in finding["steps"] if step != 60]
        runs.assert_on_beat({**finding, "steps": steps}, range(period, 60, period))
