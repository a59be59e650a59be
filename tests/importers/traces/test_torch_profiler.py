"""Traces that the real torch.profiler writes."""

import gc
import io
import time

import pytest
from pytest import approx

import stepprof
from stepprof.recording.frames import user_frame
from tests.importers.traces.programs import read, skipped

torch = pytest.importorskip("torch")
STALL_S = 0.3


def stall():
    time.sleep(STALL_S)


def record(path, scheduled, with_stack):
    model = torch.nn.Linear(8, 2)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    loader = torch.utils.data.DataLoader(torch.randn(16, 8), batch_size=4)
    schedule = torch.profiler.schedule(wait=0, warmup=1, active=6, repeat=1) if scheduled else None
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(
        activities=activities, schedule=schedule, with_stack=with_stack
    ) as profiler:
        for epoch in range(2):
            for index, batch in enumerate(loader):
                optimizer.zero_grad()
                model(batch).sum().backward()
                optimizer.step()
                if (epoch, index) == (0, 2):
                    stall()
                if (epoch, index) == (1, 1):
                    torch.save(model.state_dict(), io.BytesIO())
                    gc.collect(0)
                profiler.step()
    profiler.export_chrome_trace(str(path))
    return read(path).timelines[0]


@pytest.mark.parametrize("with_stack", [False, True])
@pytest.mark.parametrize("scheduled", [False, True])
def test_a_cpu_trace(tmp_path, scheduled, with_stack):
    timeline = record(tmp_path / "trace.json", scheduled, with_stack)
    numbers = timeline.numbers.tolist()
    assert numbers == (list(range(1, 7)) if scheduled else list(range(8)))
    assert timeline.phases["other"][numbers.index(2)] >= STALL_S
    assert sum(timeline.phases.values()) == approx(timeline.duration_s)
    assert all((seconds > 0).all() for seconds in timeline.phases.values())
    assert timeline.counters["loader_start_s"][numbers.index(4)] > 0
    assert timeline.counters["loader_start_s"][numbers.index(5)] == 0
    assert (timeline.device, timeline.call_sites) == (None, [])
    assert ("source lines" in skipped(timeline)) != with_stack
    if with_stack:
        samples = timeline.samples[timeline.samples["row"] == numbers.index(2)]
        longest = samples[samples["seconds"].argmax()]
        assert user_frame(timeline.stacks[longest["stack"]]).function == "stall"
        events = [(numbers[event.row], event.kind) for event in timeline.events]
        assert events == [(5, "checkpoint"), (5, "gc")]
        assert timeline.events[1].detail == "called"


def test_a_forward_pass_in_a_closure_is_not_the_optimizers(tmp_path):
    model = torch.nn.Linear(8, 2)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profiler:
        for _ in range(4):
            optimizer.step(lambda: model(torch.ones(4, 8)).sum().backward())
    profiler.export_chrome_trace(str(tmp_path / "trace.json"))
    calls = stepprof.analyze(tmp_path / "trace.json").timeline.kernels.calls
    assert {each.phase for each in calls if each.name == "aten::addmm"} == {"forward"}
    assert "optimizer" in {each.phase for each in calls if each.name == "aten::add_"}
