import json

import numpy as np
import pytest

from stepprof.cli import main
from tests.detection.runs import steady


@pytest.fixture
def compare(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed in range(3):
        for name, level in (("fast", 1.0), ("slow", 1.2)):
            rows = np.column_stack([np.arange(100), steady(100, seed=seed) * level])
            np.savetxt(f"{name}{seed}.csv", rows, "%g", ",", header="step,time_s", comments="")

    def run(*arguments):
        status = main(["compare", *map(str, arguments)])
        return status, *capsys.readouterr()

    return run


def test_repeats_as_json(compare):
    sides = "--before slow0.csv slow1.csv slow2.csv --after fast0.csv fast1.csv fast2.csv"
    status, out, _ = compare(*sides.split(), "--json")
    result = json.loads(out)
    assert (status, result["verdict"]) == (0, "faster")
    assert result["interval"][0] < result["ratio"] < result["interval"][1]
    assert result["ratio"] == pytest.approx(1 / 1.2, rel=1e-3)


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ("fast0.csv slow1.csv", 0),
        ("fast0.csv slow1.csv --fail-if-slower 5", 1),
        ("fast0.csv --fail-if-slower 5 slow1.csv", 1),
        ("fast0.csv slow1.csv --fail-if-slower 30%", 0),
        ("slow0.csv fast1.csv --fail-if-slower 0", 0),
        ("fast0.csv fast1.csv --fail-if-slower 0", 0),
    ],
)
def test_the_gate(compare, arguments, status):
    assert compare(*arguments.split())[0] == status


@pytest.mark.parametrize(("ending", "start"), [("json", "{"), ("md", "# "), ("txt", "Faster")])
def test_the_ending_picks_the_format(compare, tmp_path, ending, start):
    assert compare("slow0.csv", "fast1.csv", "-o", f"out.{ending}")[0] == 0
    assert (tmp_path / f"out.{ending}").read_text().startswith(start)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("fast0.csv", "two sources"),
        ("fast0.csv --after slow0.csv", "two sources"),
        ("fast0.csv missing.csv", "missing.csv"),
        ("- -", "only once"),
        ("--before fast0.csv fast0.csv --after slow0.csv", "twice"),
        ("fast0.csv slow0.csv --fail-if-slower nan", "percentage"),
        ("fast0.csv slow0.csv -o out.pdf", "cannot tell the format"),
        ("fast0.csv slow0.csv -o fast0.csv/out.md", "cannot write"),
    ],
)
def test_bad_input_gets_one_line(compare, arguments, cause):
    status, _, error = compare(*arguments.split())
    assert (status, len(error.splitlines())) == (2, 1)
    assert cause in error


def test_a_source_is_never_overwritten(compare, tmp_path):
    source = (tmp_path / "fast0.csv").rename(tmp_path / "times.txt")
    content = source.read_bytes()
    assert compare("times.txt", "slow0.csv", "-o", source)[0] == 2
    assert source.read_bytes() == content


def test_the_two_neus_ports(compare, recordings):
    files = [recordings / f"nsys/neus_{name}.stats.txt" for name in ("pytorch", "oneflow")]
    result = json.loads(compare(*files, "--json")[1])
    changes = {change["name"]: change for change in result["changes"]}
    assert (result["verdict"], result["ratio"]) == ("unknown", None)
    assert changes["cudaLaunchKernel"]["ratio"] == pytest.approx(1.59, abs=0.005)
    assert changes["uploads"]["ratio"] == pytest.approx(3, abs=0.05)
    assert changes["cudaEventQuery"]["after"] == 6_078_605
    text = compare(*files)[1]
    assert all(figure in text for figure in ("1.59x", "2.98x", "6,078,605"))
    assert compare(*files, "--fail-if-slower", 5)[0] == 2


def test_loader_workers_remove_the_wait_for_data(compare, recordings):
    files = [recordings / f"kineto/old_resnet50_workers{count}.json.gz" for count in (0, 4)]
    result = json.loads(compare(*files, "--json")[1])
    assert result["verdict"] == "faster"
    assert "data_wait" in [finding["cause"] for finding in result["findings"]["gone"]]
