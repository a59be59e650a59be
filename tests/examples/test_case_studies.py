import sys

import pytest

import stepprof
from tests.support import ROOT, call, finding_for


def run_example(folder, name, *options):
    result = call([sys.executable, ROOT / "examples" / name, "-o", folder, *options], cwd=folder)
    assert result.returncode == 0, result.stderr
    return result.stdout


def report_of(folder):
    return stepprof.analyze(folder).to_dict()


def lines_with(file, text):
    lines = (ROOT / file).read_text().splitlines()
    return {(str(ROOT / file), number) for number, line in enumerate(lines, 1) if text in line}


def places(suspects):
    return {(each["site"]["file"], each["site"]["line"]) for each in suspects}


def in_every_step(report):
    """The last step may take in a read that follows the loop."""
    return [each for each in report["suspects"] if each["calls_per_step"] > 0.5]


@pytest.mark.slow
def test_an_example_reports_compares_and_says_what_needs_a_gpu(tmp_path):
    output = run_example(tmp_path, "disco_diffusion.py", "--steps", "8", "--repeats", "1")
    for text in ("8 steps in", "mended-1:", "as long", "Needs a GPU"):
        assert text in output


@pytest.mark.cuda
def test_neus_tensors_made_on_the_cpu_lead_the_suspects_and_then_are_gone(tmp_path):
    options = ["--only", "placement", "--slow", "cpu-tensors", "--steps", "12", "--repeats", "1"]
    run_example(tmp_path, "neus.py", *options)
    suspects = in_every_step(report_of(tmp_path / "neus-slow-1"))
    made_on_cpu = [each for each in suspects if each["kind"] == "cpu_op"]
    assert suspects[0] in made_on_cpu
    assert places(made_on_cpu) == lines_with("models/neus/render.py", "device=self.made_on")
    assert places(suspects) == places(made_on_cpu)
    assert not in_every_step(report_of(tmp_path / "neus-mended-1"))


@pytest.mark.cuda
def test_discos_item_calls_lead_the_suspects_and_then_are_gone(tmp_path):
    run_example(tmp_path, "disco_diffusion.py", "--steps", "12", "--repeats", "1")
    leaders = report_of(tmp_path / "disco-slow-1")["suspects"][:2]
    assert places(leaders) == lines_with("models/disco/resize.py", ".item()")
    assert [(each["kind"], each["calls_per_step"]) for each in leaders] == [("host_sync", 28)] * 2
    assert not in_every_step(report_of(tmp_path / "disco-mended-1"))


@pytest.mark.slow
@pytest.mark.oneflow
def test_the_neus_example_shows_oneflows_queue_and_then_a_synced_run(tmp_path, oneflow_python):
    output = run_example(tmp_path, "neus.py", "--only", "stalls", "--stall-steps", "85")
    assert "the queue is full" in output
    queued, synced = (report_of(tmp_path / f"neus-{name}") for name in ("queued", "synced"))
    assert finding_for(queued, "queue_backpressure", "periodic")["site"] is None
    assert all(each["cause"] != "queue_backpressure" for each in synced["findings"])
