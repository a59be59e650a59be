"""Training loops with one planted fault each: `python programs.py NAME TOOL`.

A `# planted: NAME` comment marks the line at fault. `step()` wraps a loop's whole body for the
tools that need steps marked, so that every stall falls inside what they time.
"""

import contextlib
import gc
import sys
import threading
import time

import torch
from faults import STEPS
from torch import nn
from torch.utils.data import DataLoader, Dataset

WIDTH, ROWS = 512, 192

torch.set_num_threads(1)
model = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH))
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
inputs = torch.randn(ROWS, WIDTH)


class Batches(Dataset):
    def __init__(self, prepare=None):
        self.prepare = prepare

    def __len__(self):
        return STEPS

    def __getitem__(self, index):
        if self.prepare:
            self.prepare(index)
        return index + 1, inputs


def loader(prepare=None):
    return DataLoader(Batches(prepare), batch_size=None)


def train(batch):
    optimizer.zero_grad()
    model(batch).square().mean().backward()
    optimizer.step()


def healthy(step):
    for _, batch in loader():
        with step():
            train(batch)


def slow_loader(step):
    def decode(index):
        time.sleep(0.015)  # planted: slow_loader

    for _, batch in loader(decode):
        with step():
            train(batch)


def slow_shard(step):
    def open_shard(index):
        if index % 16 == 15:
            time.sleep(0.15)  # planted: slow_shard

    for _, batch in loader(open_shard):
        with step():
            train(batch)


def gc_called(step):
    for number, batch in loader():
        with step():
            train(batch)
            if number % 10 == 0:
                gc.collect()  # planted: gc_called


def gc_automatic(step):
    history = []
    for _, batch in loader():
        with step():
            train(batch)
            history.append([[] for _ in range(10_000)])  # planted: gc_automatic


def checkpoint(step):
    state = {"model": model.state_dict(), "averages": [torch.ones(10) for _ in range(1500)]}
    for number, batch in loader():
        with step():
            train(batch)
            if number % 20 == 0:
                torch.save(state, "state.pt")  # planted: checkpoint


def validation(step):
    def validate():
        model.eval()
        with torch.no_grad():
            for _ in range(50):
                model(inputs)  # planted: validation
        model.train()

    for number, batch in loader():
        with step():
            train(batch)
            if number % 15 == 0:
                validate()


def busy_thread(step):
    due = threading.Semaphore(0)

    def summarise():
        while due.acquire():
            sum(range(10_000_000))  # planted: busy_thread

    threading.Thread(target=summarise, daemon=True).start()
    for number, batch in loader():
        with step():
            if number % 18 == 0:
                due.release()
            train(batch)


def blocking_call(step):
    for number, batch in loader():
        with step():
            train(batch)
            if number % 13 == 0:
                time.sleep(0.12)  # planted: blocking_call


def run_with_traceml(program):
    import traceml_ai
    from traceml_service import connect

    connect()
    program(lambda: traceml_ai.trace_step(model))


def run_with_torch_profiler(program):
    """Every step, with stacks and the options that add collections and other threads."""
    from torch.profiler import ProfilerAction, _ExperimentalConfig, profile

    extras = _ExperimentalConfig(record_python_gc_info=True, profile_all_threads=True)
    profiler = profile(
        schedule=lambda _: ProfilerAction.RECORD, with_stack=True, experimental_config=extras
    )

    @contextlib.contextmanager
    def step():
        if profiler.step_num == 0:
            profiler.start()  # it follows only the threads that exist by now
        yield
        profiler.step()

    program(step)
    profiler.stop()
    profiler.export_chrome_trace("trace.json")


if __name__ == "__main__":
    runners = {
        "plain": lambda program: program(contextlib.nullcontext),
        "traceml": run_with_traceml,
        "torch.profiler": run_with_torch_profiler,
    }
    runners[sys.argv[2]](globals()[sys.argv[1]])
