"""How many calls of stepprof's Python a settled step makes. Unlike a time, a count is not noisy."""

import statistics
import sys
from collections import Counter

import pytest

import stepprof
from stepprof.capture.patching.ownership import is_ours

torch = pytest.importorskip("torch")

SETTLING_STEPS, COUNTED_STEPS = 80, 120


def calls_in_each_step(folder, device, layers, optimizer_class):
    model = torch.nn.Sequential(*(torch.nn.Linear(16, 16) for _ in range(layers))).to(device)
    optimizer = optimizer_class(model.parameters(), lr=1e-4)
    batch, counts = torch.randn(8, 16, device=device), []

    def count(frame, event, _):
        # The methods that `NamedTuple` and `dataclass` make have no file.
        is_generated = frame.f_code.co_filename == "<string>" and is_ours(frame.f_back.f_code)
        if is_ours(frame.f_code) or is_generated:
            counts[-1][frame.f_code.co_name] += 1

    with stepprof.profile(folder, quiet=True):
        tracer = sys.gettrace()
        for step in range(SETTLING_STEPS + COUNTED_STEPS):
            counts.append(Counter())
            sys.settrace(count if step >= SETTLING_STEPS else None)
            optimizer.zero_grad()
            loss = model(batch).square().mean()
            loss.backward()
            optimizer.step()
            if device != "cpu":
                loss.item()
            sys.settrace(tracer)
    return counts[SETTLING_STEPS:]


def settled(counts):
    """Steps that read counters or events, or are inspected, are paid for by the clock."""
    quiet = [each for each in counts if not each.keys() & {"_start_step", "_read", "add_piece"}]
    return statistics.median(sum(each.values()) for each in quiet)


@pytest.fixture(autouse=True)
def seldom_readings(monkeypatch):
    """On a busy machine every step would otherwise be long enough to come with a reading."""
    for name in ("READING_INTERVAL_S", "ALERT_READING_INTERVAL_S", "SLOW_EXCESS_S"):
        monkeypatch.setattr(f"stepprof.capture.core.readings.{name}", 60.0)
    clock = "stepprof.capture.instruments.device_clock.clock"
    monkeypatch.setattr(f"{clock}.READING_INTERVAL_S", 60.0)
    monkeypatch.setattr(f"{clock}.GAP_S", 1.0)


@pytest.fixture
def no_device(monkeypatch):
    """An earlier test in this process may have started one."""
    adapter = "stepprof.capture.pytorch.adapter.TorchAdapter"
    monkeypatch.setattr(f"{adapter}.find_device", lambda _: None)


def test_a_step_on_the_cpu(tmp_path, no_device):
    assert 0 < settled(calls_in_each_step(tmp_path, "cpu", 3, torch.optim.SGD)) <= 25


def test_an_inner_module_costs_one_call(tmp_path, no_device):
    few, many = (settled(calls_in_each_step(tmp_path, "cpu", n, torch.optim.SGD)) for n in (3, 23))
    assert many - few == 20


@pytest.mark.cuda
def test_a_step_on_a_device(tmp_path):
    assert 25 < settled(calls_in_each_step(tmp_path, "cuda", 3, torch.optim.SGD)) <= 40


@pytest.mark.cuda
def test_150_layers_with_adamw_on_a_device(tmp_path):
    assert 150 < settled(calls_in_each_step(tmp_path, "cuda", 150, torch.optim.AdamW)) <= 40 + 150
