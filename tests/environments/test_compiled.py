"""Compiled calls and the updates inside them are seen, and the compiler notices nothing."""

import json
import sys
from pathlib import Path

import pytest

from tests.support import call

PROGRAM = Path(__file__).parent / "programs" / "compiled.py"
# Each loop makes 24 passes. Those that accumulate gradients update after every third.
TURNS = {"no_optimizer": 24, "two_functions_in_a_turn": 24}
CYCLES = {
    "optimizer_alone": 8,
    "under_inductor": 8,
    "fused": 8,
    "in_one_graph": 8,
    "left_to_python": 8,
    "whole_step": 24,
    "whole_step_accumulating": 8,
    "break_in_a_module": 24,
    "two_optimizers": 24,
    "beside_another_thread": 8,
    "first_call_inside_a_hook": 8,
}


def run(mode, folder, loops=(*TURNS, *CYCLES)):
    """Dynamo remembers some frames for good, so each side needs a process of its own."""
    result = call([sys.executable, PROGRAM, mode, *loops], cwd=folder)
    assert result.returncode == 0 and "stepprof:" not in result.stderr, result.stderr
    return json.loads(result.stdout)


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    return run("recorded", tmp_path_factory.mktemp("run"))


def test_steps_are_cycles_of_updates_or_else_turns_of_the_loop(outcomes):
    assert {name: outcomes[name]["steps"] for name in TURNS | CYCLES} == TURNS | CYCLES
    assert [name for name in TURNS | CYCLES if "updates" in outcomes[name]["source"]] == [*CYCLES]


def test_the_graphs_the_breaks_and_the_weights_are_those_of_a_plain_run(outcomes, tmp_path):
    for name, plain in run("plain", tmp_path).items():
        assert outcomes[name]["recorded"] == plain, name


def test_recordings_that_begin_and_end_make_dynamo_compile_nothing_again(tmp_path):
    ways = ["module", "in_place", "optimizer", "whole_step"]
    expected = {"recompiles": 0, "steps": [8, 8], "forward": True}
    assert run("repeated", tmp_path, ways) == {way: [expected] * 2 for way in ways}


def test_a_function_that_was_compiled_earlier_is_seen_and_not_compiled_again(outcomes):
    earlier = outcomes["earlier"]
    assert (earlier["steps"], earlier["graphs"]) == (24, 1)
    assert not earlier["recorded"], "a pickled compiled module names stepprof"


def test_an_update_pays_nothing_for_this_in_a_program_that_compiles_nothing(outcomes):
    files = set(outcomes["compiles_nothing"]["recorded"])
    assert "updates.py" in files
    assert not files & {"compiler.py", "compiled_updates.py", "importlib_bootstrap_style.py"}
