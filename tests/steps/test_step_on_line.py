"""`--step-on FILE:LINE` makes a step of each turn of the loop at that line."""

import json

import pytest

import stepprof
from stepprof.errors import StepprofError
from tests import support
from tests.replay import store


def count_steps(folder, name, step_on):
    store.unpack(name, folder)
    return stepprof.analyze(folder, step_on=step_on).steps.count


@pytest.mark.parametrize(
    ("file", "tag", "below", "count"),
    [
        ("advised_host.py", "rounds", 0, 12),
        ("programs/advised_host.py", "rounds", 1, 12),
        ("./advised_host.py", "turns", 0, 12 * 256),
        ("advised_host.py", "turns", 3, 12 * 256),
    ],
)
def test_the_innermost_loop_around_the_line_is_chosen(tmp_path, file, tag, below, count):
    line = support.line_of("advised_host.py", tag) + below
    assert count_steps(tmp_path, "advice/rollout", f"{file}:{line}") == count


def test_an_epoch_is_told_by_its_pass_over_the_loader(tmp_path):
    line = support.line_of("advised_loaders.py", "fit") - 1
    assert count_steps(tmp_path, "advice/restarting_workers", f"advised_loaders.py:{line}") == 6


@pytest.mark.parametrize("step_on", ["advised_host.py:1", "host.py:{line}"])
def test_a_line_in_no_loop_is_an_error(tmp_path, step_on):
    step_on = step_on.format(line=support.line_of("advised_host.py", "rounds"))
    with pytest.raises(StepprofError, match="that line must be in a loop"):
        count_steps(tmp_path, "advice/rollout", step_on)


def test_a_run_counts_such_steps_towards_its_limit(tmp_path):
    line = support.line_of("advised_host.py", "rounds")
    options = ["-o", tmp_path, "-q", "--steps", "4", "--step-on", f"advised_host.py:{line}"]
    support.stepprof("run", *options, support.PROGRAMS / "advised_host.py", "rollout", cwd=tmp_path)
    steps = json.loads(support.stepprof("report", tmp_path, "--json").stdout)["steps"]
    assert steps["count"] == 4
    assert steps["median_s"] > 8 * 0.01
