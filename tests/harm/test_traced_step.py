"""A traced step gives the program the results, the state and the diagnostics of a plain one."""

import json
import sys
from pathlib import Path

import pytest

from tests.support import ROOT, call

PROGRAM = Path(__file__).parent / "programs" / "traced_step.py"
SCENARIOS = [
    "subclass_constructor",
    "jit_trace_and_script",
    "ctc_loss_under_checkpointing",
    "autocast_under_inference_mode",
    "bilinear_and_linear_algebra",
    "versions_after_foreach",
    "transformer_fast_path",
    "swap_tensors",
    "tensors_die_at_once",
    "state_of_the_process",
    "read_on_another_thread",
    "where_warnings_point",
    "where_errors_point",
    "pickled_methods",
    "own_function_mode",
    "own_dispatch_mode",
    "subclass_sees_only_its_calls",
    "overridden_method_runs_once",
    "python_inside_an_argument",
    "own_python_profiler",
    "own_debugger",
    "own_coverage",
    "compiles_once",
]
# These came out differently under a dispatch mode.
ONCE_CHANGED = "pinv|svdvals|^prod |Bilinear|ctc_loss|cross_entropy|_foreach_add_ |EncoderLayer"


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_the_program_sees_no_difference(tmp_path, device):
    result = call([sys.executable, PROGRAM, device, *SCENARIOS], cwd=tmp_path)
    assert result.returncode == 0 and "stepprof:" not in result.stderr, result.stderr
    outcomes = json.loads(result.stdout)
    traced, plain = ({n: outcomes[n][side] for n in SCENARIOS} for side in ("traced", "plain"))
    assert traced == plain
    assert [name for name in SCENARIOS if outcomes[name]["traced_steps"] < 4] == []


def test_a_slice_of_pytorch_s_own_samples_is_bit_identical(tmp_path):
    options = ["--pick", 30, "--seed", 11, "--samples", 2, "--also", ONCE_CHANGED]
    result = call([sys.executable, ROOT / "benchmarks/harm_sweep.py", *options], cwd=tmp_path)
    assert result.returncode == 0, result.stdout + result.stderr
    counts = dict(each.split(": ") for each in result.stdout.splitlines()[-1].split(", "))
    assert int(counts["same"]) > 400 and int(counts["raising"]) < 40
    assert (counts["different"], counts["incomplete traces"]) == ("0", "0")
