import numpy as np
import pytest

from stepprof.bench.models import ModelRow, parse_settings, summarise
from tests.bench.command import FILES, bench_json


@pytest.mark.slow
@pytest.mark.oneflow
def test_both_frameworks_alone_and_under_ddp(oneflow_python):
    pytest.importorskip("torch")
    options = ("--batch-sizes", "2,3", "--steps", "3", "--set", "width=5", "--device", "cpu")
    model = f"{FILES / 'linear.py'}:linear"
    rows = bench_json("models", model, *options, f"--python=oneflow={oneflow_python}")["rows"]
    assert [(row["ranks"], row["batch_size"], row["framework"], row["error"]) for row in rows] == [
        (ranks, *cell)
        for ranks in (1, 2)
        for cell in [
            (2, "torch", None),
            (2, "oneflow", None),
            (3, "torch", None),
            (3, "oneflow", "MemoryError: planted"),
        ]
    ]
    for row in (row for row in rows if row["batch_size"] == 2):
        assert row["interval"][0] < row["relative_speed"] < row["interval"][1]
        assert row["settings"] == {"width": "5", "height": "4"}


@pytest.mark.cuda
def test_two_ranks_need_two_gpus():
    options = ("--batch-sizes", "8", "--steps", "2", "--framework", "torch", "--ranks", "1,64")
    alone, together = bench_json("models", "models/bench.py:neus", *options)["rows"]
    assert (alone["device"], alone["error"]) == ("cuda", None)
    assert alone["step_s"] > 0
    assert "each rank needs a GPU" in together["error"]


def test_the_interval_holds_the_true_ratio_95_times_in_100():
    rng, held = np.random.default_rng(0), 0
    for _ in range(400):
        machine = rng.lognormal(0, 0.5, 10)  # its speed changes from round to round, for both
        cells = [
            ModelRow(
                1, 1, name, "cpu", 1, rounds_s=list(cost * machine * rng.lognormal(0, 0.1, 10))
            )
            for name, cost in [("torch", 3.0), ("oneflow", 2.0)]
        ]
        summarise(cells)
        low, high = cells[0].interval
        held += low < 1.5 < high
        assert cells[0].relative_speed == pytest.approx(cells[0].step_s / cells[1].step_s)
    assert 365 <= held <= 393


def test_settings_are_numbers_where_they_can_be():
    options = ["a=64", "b=0.5", "c=small", "d=cpu-tensors,previews", "e=False"]
    expected = {"a": 64, "b": 0.5, "c": "small", "d": "cpu-tensors,previews", "e": False}
    assert parse_settings(options) == expected
