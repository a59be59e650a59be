"""The rarer loops share one process, each under its own profile(): torch is slow to start."""

import json
import sys

import pytest

from tests.support import call, diagnose, finding_for, line_of

THROUGH_THE_CLI = [
    "ordinary",
    "accumulation",
    "gan",
    "closure",
    "scaler_skips",
    "validation",
    "forward_only",
    "sampling",
]
IN_PROCESS = [
    "stall_at_top",
    "inner_accumulation",
    "gan_with_critic_loop",
    "delayed_actor_loop",
    "occasional_second_update",
    "pseudo_labels",
    "two_stages",
    "optimizers_in_a_list",
    "ensemble",
    "no_module",
    "manual_updates",
    "forward_only_with_loader",
    "layers_in_a_list",
    "compiled_model",
    "compiled_step",
    "compiled_function",
]
DRIVER = """
import json, sys, loops, stepprof
reports = {}
for name in sys.argv[1:]:
    with stepprof.profile(out=name, quiet=True) as prof:
        getattr(loops, name)()
    try:
        reports[name] = prof.report().to_dict()
    except stepprof.StepprofError as error:
        reports[name] = str(error)
print(json.dumps(reports))
"""


def check(report):
    assert report["steps"]["count"] == 30
    finding = finding_for(report, "user_code", "periodic")
    assert finding["period"] == 6
    assert finding["steps"] == [4, 10, 16, 22, 28]
    assert finding["site"]["line"] == line_of("loops.py", "stall")
    assert sum(report["phases"].values()) == pytest.approx(report["steps"]["total_s"])


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    names = [*IN_PROCESS, "compiled_late"]
    result = call([sys.executable, "-c", DRIVER, *names], cwd=tmp_path_factory.mktemp("loops"))
    assert result.returncode == 0 and "stepprof:" not in result.stderr, result.stderr
    return json.loads(result.stdout)


@pytest.mark.parametrize("shape", IN_PROCESS)
def test_steps_are_found_under_profile(reports, shape):
    check(reports[shape])


@pytest.mark.parametrize(
    ("shape", "cause"), [("pseudo_labels", "evaluation"), ("compiled_late", "debug_mode")]
)
def test_no_false_alarm(reports, shape, cause):
    assert cause not in [finding["cause"] for finding in reports[shape]["findings"]]


@pytest.mark.parametrize("shape", THROUGH_THE_CLI)
def test_steps_are_found_under_run(tmp_path, shape):
    report = diagnose(tmp_path, "loops.py", shape)
    check(report)
    expected = "turns of the loop" if shape in ("forward_only", "sampling") else "optimizer updates"
    assert expected in report["steps"]["found_by"]


@pytest.mark.parametrize(
    ("name", "count"), [("Sequential", 90), ("stall", 30), ("SGD", 30), ("backward", 90)]
)
def test_step_on_overrides_the_guess(tmp_path, name, count):
    report = diagnose(tmp_path, "loops.py", "inner_accumulation", options=["--step-on", name])
    assert report["steps"]["count"] == count
    assert name in report["steps"]["found_by"]
