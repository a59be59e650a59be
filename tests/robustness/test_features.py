"""A traced step changes nothing, whichever feature of PyTorch it starts or ends in."""

import json
import sys
from pathlib import Path

import pytest

from tests.support import call

FEATURES = [
    "autocast",
    "jagged",
    "gradient_penalty",
    "cond",
    "flex_attention_first",
    "inference_mode_first",
    "compiled_phases",
    "compiled_phase_with_a_break",
]
ONLY_IN_NEWER_PYTORCH = {"cond", "flex_attention_first"}


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    program = Path(__file__).with_name("features.py")
    result = call([sys.executable, program, *FEATURES], cwd=tmp_path_factory.mktemp("features"))
    assert result.returncode == 0 and "stepprof:" not in result.stderr, result.stderr
    return json.loads(result.stdout)


@pytest.mark.parametrize("feature", FEATURES)
def test_the_program_sees_no_difference(outcomes, feature):
    outcome = outcomes[feature]
    if "error" in outcome["plain"] and feature in ONLY_IN_NEWER_PYTORCH:
        pytest.skip(outcome["plain"]["error"])
    assert outcome.get("profiled") == outcome["plain"]
    assert outcome["steps"] == 10


def test_a_graph_break_inside_a_phase_leaves_both_halves_compiled(outcomes):
    assert outcomes["compiled_phase_with_a_break"]["profiled"]["seen"].count("called") == 20
