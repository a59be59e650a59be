"""What the callbacks log, read back from TensorBoard's own event files."""

import importlib.util
import json
import sys

import pytest

from stepprof.api.sources import load
from tests import support
from tests.replay.launching import LOCAL_ONLY
from tests.trainers import runs

events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")


def train(folder, trainer):
    command = [sys.executable, runs.PROGRAMS / "log_metrics.py", trainer]
    result = support.call(command, cwd=folder, env=LOCAL_ONLY)
    assert result.returncode == 0, result.stderr
    (file,) = folder.rglob("events.out.tfevents.*")
    board = events.EventAccumulator(str(file)).Reload()
    scalars = {
        tag.removeprefix("train/"): {each.step: each.value for each in board.Scalars(tag)}
        for tag in board.Tags()["scalars"]
    }
    return json.loads(result.stdout.splitlines()[-1]), scalars, result.stderr


def check_scalars(scalars, recording, last_steps, stalls):
    (timeline,) = load(recording).timelines
    assert list(scalars["stepprof/step_s"]) == last_steps
    assert scalars["stepprof/step_s"][last_steps[1]] == pytest.approx(
        timeline.duration_s[10:20].mean(), rel=1e-5
    )
    for name, column in timeline.phases.items():
        logged = scalars[f"stepprof/phase_s/{name}"][last_steps[-1]]
        assert logged == pytest.approx(column[40:].mean(), rel=1e-5) and logged > 0
    logged = scalars["stepprof/stall_s/user_code"]
    assert len(logged.keys() & stalls) >= len(stalls) - 1  # A busy machine may hide one.
    assert all(logged[step] > 0.1 for step in logged.keys() & stalls)


@pytest.mark.skipif(not importlib.util.find_spec("lightning"), reason="needs Lightning")
def test_lightning_logs_although_another_logger_fails(tmp_path):
    results, scalars, errors = train(tmp_path, "lightning")
    check_scalars(scalars, results["path"], [9, 19, 29, 39, 44], {4, 15, 26, 37})
    told = {int(step) for step, cause in results["told"].items() if cause == "user_code"}
    assert told == scalars["stepprof/stall_s/user_code"].keys()
    assert errors.count("stepprof:") == errors.count("no server") == 1


@pytest.mark.slow
@pytest.mark.skipif(not importlib.util.find_spec("transformers"), reason="needs transformers")
def test_the_hugging_face_trainer_logs_beside_its_own_figures(tmp_path):
    results, scalars, errors = train(tmp_path, "huggingface")
    check_scalars(scalars, results["path"], [10, 20, 30, 40, 45], {5, 16, 27, 38})
    assert list(scalars["loss"]) == [10, 20, 30, 40]
    assert "stepprof:" not in errors


@pytest.mark.parametrize(
    "trainer", ["huggingface", pytest.param("lightning", marks=pytest.mark.slow)]
)
@pytest.mark.skipif(not importlib.util.find_spec("dvclive"), reason="needs DVCLive")
def test_dvclive_files_the_program_s_own_figures_under_the_same_steps(tmp_path, trainer):
    command = [sys.executable, runs.PROGRAMS / "log_to_dvclive.py", trainer]
    result = support.call(command, cwd=tmp_path, env={**LOCAL_ONLY, "DVC_NO_ANALYTICS": "1"})
    assert result.returncode == 0 and "stepprof:" not in result.stderr, result.stderr
    plain, logged = json.loads(result.stdout.splitlines()[-1])
    assert plain and {name: logged[name] for name in plain} == plain
    assert len(logged["plots/metrics/stepprof/step_s.tsv"]) == 8
