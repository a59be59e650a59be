"""The parts that need no framework."""

import csv
import io
import subprocess
import sys

import numpy as np
import pytest

from stepprof.bench import output, process
from stepprof.bench.cases import BUILT_IN, load_cases
from stepprof.bench.coverage import list_coverage
from stepprof.bench.frameworks import Framework
from stepprof.bench.ops import OpRow, compare_outputs
from stepprof.bench.worker.op import time_blocks
from stepprof.cli import main
from stepprof.recording.model import CallSite, OpTrace, Recording, Timeline, Total, TracedOp
from tests.bench.command import FILES


@pytest.mark.parametrize("cost_s", [1e-6, 1e-3, 2.0])
def test_timing_keeps_to_its_budget_and_leaves_out_the_first_call(cost_s):
    asked = []

    def time_calls(calls):
        asked.append(calls)
        return cost_s * (3 if len(asked) == 1 else 1)

    calls, blocks = time_blocks(time_calls, budget_s=0.5)
    assert set(blocks) == {cost_s} and len(blocks) >= 3
    assert 0.5 <= calls * sum(blocks) <= max(0.6, 3 * cost_s)


@pytest.mark.parametrize(
    ("first", "second", "agree"),
    [
        ([[100.0, 0.0, np.nan]], [[100.01, 0.01, np.nan]], True),
        ([[1.0, np.inf]], [[1.1, np.inf]], False),
        ([[1.0]], [[np.nan]], False),
        ([[100_000]], [[100_001]], False),
        ([[True, False]], [[True, False]], True),
        ([[1.0, 1.0]], [[1.0]], False),
        ([[1.0]], [[1.0], [1.0]], False),
        ([], [], None),
    ],
)
def test_comparing_outputs(first, second, agree, tmp_path):
    np.savez(tmp_path / "a.npz", *first)
    np.savez(tmp_path / "b.npz", *second)
    verdict, reason = compare_outputs(tmp_path / "a.npz", tmp_path / "b.npz", False, False)
    assert verdict is agree and (reason is not None) == (agree is False)


def test_no_format_cuts_a_name():
    name = "nn.functional." + "very_long_" * 12
    row = OpRow(name, "([4])", False, "torch", "cpu", 1, error="a | b")
    table = output.tabulate_ops([row], [Framework("torch", "python", "2.0", 0, None)], [])
    assert all(name in write(table) for write in output.WRITERS.values())
    assert r"- \[1\] a \| b" in output.to_markdown(table)
    (parsed,) = csv.DictReader(io.StringIO(output.to_csv(table)))
    assert (parsed["kernel_s"], parsed["error"]) == ("", "a | b")


def test_coverage_matches_each_frameworks_names():
    expected = {
        "aten::addmm": "nn.Linear",
        "aten::native_batch_norm_backward": "nn.BatchNorm2d",
        "aten::convolution": "nn.functional.conv2d",
        "aten::log_sigmoid_forward": "nn.functional.logsigmoid",
        "aten::add_.Tensor": "add",
        "oneflow.matmul": "matmul",
        "oneflow.Tensor.__mul__": "mul",
        "aten::sigmoid_backward": None,
        "aten::avg_pool2d": None,
        "aten::nonzero": None,
    }
    ops = [TracedOp(CallSite(op, "op", "cpu"), 2, 0.1) for op in expected]
    traced = Timeline.from_durations(np.ones(1), traces=[OpTrace(0, "normal", ops)])
    traced.call_sites.append(CallSite("item", "host_sync", "cuda"))
    imported = Timeline.from_durations(np.ones(1), totals={"op": {"aten::nonzero": Total(3, 1.0)}})
    rows = list_coverage(Recording([traced, imported]), load_cases(BUILT_IN))
    found = {row.op: row.cases[0].partition("(")[0] if row.cases else None for row in rows}
    assert found == {**expected, "item": None}
    assert (rows[0].op, rows[0].calls) == ("aten::nonzero", 5)


def test_a_worker_needs_only_numpy(tmp_path):
    (tmp_path / "numpy").symlink_to(np.__path__[0])
    script = (
        f"import runpy, sys; sys.path.append({str(tmp_path)!r});"
        f"boot = runpy.run_path({str(process._BOOT)!r});"
        f"boot['import_stepprof'](boot['Path']({str(BUILT_IN.parents[1])!r}));"
        f"import stepprof.bench.worker.serve; runpy.run_path({str(BUILT_IN)!r})"
    )
    subprocess.run([sys.executable, "-I", "-S", "-c", script], check=True)


def test_our_packages_stay_out_of_another_interpreter(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", "/env/lib/python3.12/site-packages/:/project")
    assert process._environment("/other/bin/python", 1)["PYTHONPATH"] == "/project"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["ops", "absent.py"], "absent.py is not a file"),
        (["ops", str(FILES / "linear.py")], "must set CASES"),
        (["ops", "-k", "absent"], "no case matches absent"),
        (["ops", "-o", "table.xls"], "end the name in"),
        (["ops", "-o", "absent/table.csv"], "cannot be written"),
        (["ops", "--python", "jax=python"], "write torch=PATH or oneflow=PATH"),
        (["ops", "--python", "oneflow=/absent"], "/absent is not an interpreter"),
        (["models", "train.py"], "write FILE.py:FUNCTION"),
        (["models", "absent.py:build"], "absent.py could not be read"),
        (["models", f"{FILES / 'linear.py'}:absent"], "it defines linear"),
        (["models", f"{FILES / 'linear.py'}:linear", "--set", "width"], "write NAME=VALUE"),
    ],
)
def test_bad_input_is_one_line(arguments, message, capsys):
    assert main(["bench", *arguments]) == 2
    out, err = capsys.readouterr()
    assert message in err and err.count("\n") == 1 and not out
