"""`stepprof run --steps N --kernels`. The tests that are marked so need a device."""

import stat
import sys

import pytest

from tests.replay.launching import LOCAL_ONLY
from tests.support import PROGRAMS, free_port, line_of, report_of, stepprof

PROGRAM = PROGRAMS / "kernel_watch.py"
slow = pytest.mark.slow


def watch(folder, *command, **variables):
    options = ("--steps", 14, "--kernels", "-q", "-o", "out")
    variables |= {**LOCAL_ONLY, "OMP_NUM_THREADS": "1"}
    result = stepprof("run", *options, *command, cwd=folder, env=variables)
    assert result.returncode == 0 and "Traceback" not in result.stderr, result.stderr
    assert "profiler left on: False" in result.stdout and "left on: True" not in result.stdout
    return result.stdout, report_of(folder / "out"), sorted(folder.glob("out/*/*.kernels.json.gz"))


def lines_of(report, kind):
    found = [each for each in report["work"]["kernels"] if each["kind"] == kind]
    return {each["site"] and each["site"]["line"] for each in found}


@pytest.mark.parametrize("options", [[], ["--steps", 3]])
def test_it_needs_enough_steps(tmp_path, options):
    result = stepprof("run", *options, "--kernels", PROGRAM, cwd=tmp_path)
    assert result.returncode == 2 and "--kernels needs --steps" in result.stderr
    assert not result.stdout and not list(tmp_path.iterdir())


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_the_last_steps_are_traced_and_count_in_no_other_figure(tmp_path, device):
    output, report, (trace,) = watch(tmp_path, PROGRAM, device)
    assert output.count("step ") == 14
    assert (report["steps"]["count"], report["work"]["kernel_steps"]) == (10, 3)
    assert not any("did not end" in note for note in report["notes"])
    assert stat.S_IMODE(trace.stat().st_mode) == 0o600
    top = next(each for each in report["work"]["kernels"] if each["kind"] == "matmul")
    assert top["flops_per_s"] and "Sequential." in top["module"]
    products = {line_of(PROGRAM.name, tag) for tag in ("linear", "scores", "mix")}
    assert lines_of(report, "matmul") <= products
    assert lines_of(report, "normalisation") == {line_of(PROGRAM.name, "mix")}
    assert lines_of(report, "optimizer") == {line_of(PROGRAM.name, "update")}
    assert report_of(trace)["work"]["by_kind"] == report["work"]["by_kind"]

    trace.write_bytes(b"damaged")
    report = report_of(tmp_path / "out")
    assert report["steps"]["count"] == 10 and not report["work"]["kernels"]
    assert any(note.startswith("The kernels are left out") for note in report["notes"])


@pytest.mark.parametrize("step", [pytest.param(2, marks=slow), pytest.param(10, marks=slow), 12])
def test_it_steps_back_if_the_program_profiles_itself(tmp_path, step):
    output, report, traces = watch(tmp_path, PROGRAM, "cpu", "profiles_at", step)
    assert "own profile: True" in output and output.count("step ") == 14
    assert not traces and report["steps"]["count"] == (14 if step == 2 else 10)
    assert any("profiler itself" in note for note in report["notes"])


@slow
def test_a_fault_costs_only_the_kernels(tmp_path):
    output, report, traces = watch(tmp_path, PROGRAM, "cpu", "full_disk")
    assert output.count("step ") == 14 and report["steps"]["count"] == 10
    assert not traces and not list(tmp_path.glob("out/*/.kernels-*"))
    assert any("No space left on device" in note for note in report["notes"])


@slow
def test_a_program_that_ends_before_the_watch_gets_a_note(tmp_path):
    _, report, traces = watch(tmp_path, PROGRAM, "cpu", "ends_at", 8)
    assert not traces and any("ended before" in note for note in report["notes"])


@slow
def test_a_program_that_ends_under_the_watch_keeps_its_trace(tmp_path):
    options = ("--steps", 14, "--kernels", "-q", "-o", "out")
    result = stepprof("run", *options, PROGRAM, "cpu", "ends_at", 13, cwd=tmp_path)
    assert result.returncode == 0 and "Traceback" not in result.stderr, result.stderr
    assert report_of(tmp_path / "out")["work"]["kernel_steps"] == 2


@pytest.mark.parametrize(
    "device", [pytest.param("cpu", marks=slow), pytest.param("cuda", marks=pytest.mark.cuda)]
)
def test_each_rank_keeps_a_trace(tmp_path, device):
    torch = pytest.importorskip("torch")
    if (
        device == "cuda"
        and torch.cuda.device_count() < 2
        and "sim" not in torch.cuda.get_device_name()
    ):
        pytest.skip("needs two devices")
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    command = ["--", sys.executable, *launcher, f"--master-port={free_port()}", PROGRAM, device]
    output, report, traces = watch(tmp_path, *command, CUDASIM_DEVICES="2")
    assert output.count("step ") == 28
    assert [each.name[:5] for each in traces] == ["rank0", "rank1"]
    assert report["work"]["by_kind"]["communication"] > 0
