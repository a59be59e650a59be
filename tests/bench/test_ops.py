import sys
from textwrap import dedent

import pytest

from tests.bench.command import FILES, bench, bench_json

pytest.importorskip("torch")

BRIEFLY = ("--quick", "--device", "cpu", "--threads", "1")


@pytest.fixture(scope="module")
def rows(oneflow_python):
    result = bench_json("ops", FILES / "cases.py", *BRIEFLY, f"--python=oneflow={oneflow_python}")
    return {(row["op"], row["framework"]): row for row in result["rows"]}


@pytest.mark.slow
@pytest.mark.oneflow
class TestBothFrameworks:
    def test_a_case_that_raises_gives_its_reason(self, rows):
        for framework in ("torch", "oneflow"):
            assert rows["raises", framework]["error"] == "RuntimeError: planted"
            assert rows["raises", framework]["end_to_end_s"] is None

    def test_an_abort_costs_one_cell(self, rows):
        error = rows["aborts", "oneflow"]["error"]
        assert "signal 6" in error and error.endswith("Check failed: planted")
        assert rows["aborts", "torch"]["end_to_end_s"] > 0
        assert rows["prints", "oneflow"]["end_to_end_s"] > 0

    def test_a_missing_op_costs_one_cell(self, rows):
        assert (
            "oneflow has no nn.functional" in rows["nn.functional.group_norm", "oneflow"]["error"]
        )
        assert rows["nn.functional.group_norm", "torch"]["error"] is None

    def test_a_module_has_the_same_weights_and_gradients_on_both(self, rows):
        ours, theirs = rows["nn.Linear", "torch"], rows["nn.Linear", "oneflow"]
        assert ours["outputs_agree"] is True
        assert ours["relative_speed"] == ours["end_to_end_s"] / theirs["end_to_end_s"]
        floats = 2 * (8 * 16 + 16 * 4 + 4) + 8 * 4  # inputs, their gradients, and the output
        assert ours["bytes"] == theirs["bytes"] == 4 * floats
        assert ours["bytes_per_s"] == ours["bytes"] / ours["kernel_s"]

    def test_outputs_are_compared(self, rows):
        assert rows["differs", "torch"]["outputs_agree"] is False
        assert "128 of 128" in rows["differs", "torch"]["disagreement"]
        assert rows["bernoulli", "torch"]["outputs_agree"] is None

    def test_reshape_has_end_to_end_time_only(self, rows):
        row = rows["reshape", "torch"]
        assert (row["kernel_s"], row["bytes_per_s"], row["error"]) == (None, None, None)
        assert row["kernel_note"] == "the op runs no kernel"
        assert row["end_to_end_s"] > 0

    def test_calls_adapt_to_the_op(self, rows):
        assert rows["reshape", "torch"]["calls"] > 10 * rows["matmul", "torch"]["calls"]

    def test_oneflow_is_waited_for(self, rows):
        # Queueing takes some 20 µs, and no one core does these 432 MFLOP in 500 µs.
        assert rows["matmul", "oneflow"]["end_to_end_s"] > 500e-6

    def test_oneflow_kernel_time_is_measured_or_blank_with_its_reason(self, rows):
        row = rows["matmul", "oneflow"]
        if row["kernel_s"] is None:
            assert row["kernel_note"] == "OneFlow's profiler needs an NVIDIA driver"
        assert (row["kernel_s"] is None) == (row["bytes_per_s"] is None)


@pytest.mark.slow
def test_a_hang_costs_one_cell_and_a_missing_framework_is_said_once(tmp_path):
    source = """
        import time
        from stepprof.bench import case, tensor
        def hangs(fw):
            time.sleep(600)
        CASES = [case(hangs), case("abs", tensor(4))]
    """
    (tmp_path / "hang.py").write_text(dedent(source))
    options = (*BRIEFLY, "--timeout", "4", "-o", tmp_path / "out.csv")
    done = bench("ops", tmp_path / "hang.py", *options, STEPPROF_ONEFLOW_PYTHON=sys.executable)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.count("OneFlow is not available") == 1
    assert "no answer within 4 s" in done.stdout
    _, hung, after = (tmp_path / "out.csv").read_text().splitlines()
    assert "no answer" in hung and "no answer" not in after and "torch,cpu,1" in after


@pytest.mark.cuda
def test_the_gpu_is_waited_for_and_its_kernel_time_is_never_estimated(tmp_path):
    source = """
        from stepprof.bench import case, module, tensor
        def busy(fw):
            fw.cuda._sleep(20_000_000)  # cycles: over 5 ms at any clock rate
        X = tensor(4, 4)
        CASES = [case(busy), case(module("nn.GELU"), X, backward=True), case("reshape", X, (16,))]
    """
    (tmp_path / "gpu.py").write_text(dedent(source))
    options = ("--quick", "--device", "cuda", "--framework", "torch")
    busy, gelu, reshape = bench_json("ops", tmp_path / "gpu.py", *options)["rows"]
    assert busy["end_to_end_s"] > 5e-3
    assert (gelu["device"], gelu["threads"], gelu["error"]) == ("cuda", None, None)
    assert gelu["kernel_s"] or "CUPTI" in gelu["kernel_note"]
    assert (reshape["kernel_s"], reshape["kernel_note"]) == (None, "the op runs no kernel")
