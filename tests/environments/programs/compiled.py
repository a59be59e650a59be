"""Usage: compiled.py plain|repeated|recorded LOOP...  Prints what became of each loop."""

import copy
import functools
import json
import pickle
import sys
import tempfile
import threading
from pathlib import Path

import torch
from torch import nn
from torch._dynamo.utils import counters, guard_failures

import stepprof
from stepprof.api.sources import load

CALLS = 24
BATCH = torch.ones(2, 4)
PACKAGE = Path(stepprof.__file__).parent
graphs = []


def listing(graph, inputs):
    graphs.append([node.name for node in graph.graph.nodes])
    return graph


def compiled(function, **options):
    return torch.compile(function, **{"backend": listing, **options})


class ThroughData(torch.optim.Optimizer):
    """It has no graph break, and moves no version counter."""

    def __init__(self, parameters):
        super().__init__(parameters, {})

    def step(self):
        for parameter in self.param_groups[0]["params"]:
            parameter.data.add_(parameter.grad, alpha=-0.01)


def no_optimizer(model):
    denoise = compiled(lambda inputs: model(inputs).tanh(), fullgraph=True)
    with torch.no_grad():
        for _ in range(CALLS):
            denoise(BATCH)


def two_functions_in_a_turn(model):
    first, second = compiled(lambda inputs: model(inputs)), compiled(lambda inputs: inputs.tanh())
    for _ in range(CALLS):
        hidden = first(BATCH)
        second(hidden)


def accumulate(model, optimizer, update):
    for call in range(CALLS):
        model(BATCH).sum().backward()
        if call % 3 == 2:
            update()
            optimizer.zero_grad()


def optimizer_alone(model):
    optimizer = torch.optim.Adam(model.parameters())
    accumulate(model, optimizer, compiled(optimizer.step))


def under_inductor(model):
    optimizer = torch.optim.SGD(model.parameters(), 0.01, foreach=True)
    accumulate(model, optimizer, compiled(lambda: optimizer.step(), backend="inductor"))


def fused(model):
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    accumulate(model, optimizer, compiled(lambda: optimizer.step()))


def in_one_graph(model):
    optimizer = ThroughData(model.parameters())
    accumulate(model, optimizer, compiled(lambda: optimizer.step(), fullgraph=True))


def left_to_python(model):
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    update = torch.compiler.disable(lambda: optimizer.step())
    accumulate(model, optimizer, compiled(lambda: update()))


def whole_step(model, every=1):
    optimizer = torch.optim.SGD(model.parameters(), 0.01)

    @compiled
    def train(updates):
        model(BATCH).sum().backward()
        if updates:
            optimizer.step()
            optimizer.zero_grad()

    for call in range(CALLS):
        train(call % every == every - 1)


def whole_step_accumulating(model):
    whole_step(model, every=3)


def break_in_a_module(model):
    """The traced step sees an op between two graphs, where Dynamo looks at every new frame."""
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    forward = compiled(lambda inputs: (hidden := model(inputs)) * (hidden.sum().item() != 0))
    for _ in range(CALLS):
        forward(BATCH).sum().backward()
        optimizer.step()


def two_optimizers(model):
    optimizers = [torch.optim.SGD([each], 0.01) for each in model.parameters()]
    first, second = (compiled(each.step) for each in optimizers)
    for _ in range(CALLS):
        model(BATCH).sum().backward()
        first()
        model(BATCH).sum().backward()
        second()


def beside_another_thread(model):
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    augment = compiled(lambda inputs: inputs + 1)
    augment(BATCH)

    @torch.compiler.disable
    def wait_for_a_batch():
        loader = threading.Thread(target=augment, args=(BATCH,))
        loader.start()
        loader.join()

    @compiled
    def update():
        optimizer.step()
        wait_for_a_batch()

    accumulate(model, optimizer, update)


def first_call_inside_a_hook(model):
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    clip = compiled(lambda: model.weight.grad.clamp_(-1, 1))
    hooks = [lambda *_: [clip(), None][1], lambda *_: None]
    register = sys.modules["torch.optim.optimizer"].register_optimizer_step_pre_hook
    handles = [register(hook) for hook in hooks]
    accumulate(model, optimizer, optimizer.step)
    for handle in handles:
        handle.remove()


def observe(loop):
    torch._dynamo.reset()
    torch.manual_seed(0)
    graphs.clear()
    counters.clear()
    guard_failures.clear()
    model = nn.Linear(4, 4)
    loop(model)
    return {
        "graphs": list(graphs),
        "recompiles": sum(map(len, guard_failures.values())),
        "frames": dict(counters["frames"]),
        "breaks": sum(counters["graph_break"].values()),
        "weights": model.weight.tolist(),
    }


def record(work):
    with tempfile.TemporaryDirectory() as folder:
        with stepprof.profile(folder, quiet=True) as prof:
            result = work()
        report = prof.report()
        source = load(folder).timelines[0].step_source
    facts = {"steps": report.steps.count, "has_forward": report.phases["forward"] > 0}
    return {"recorded": result, "source": source, **facts}


def compiled_before_recording():
    torch._dynamo.reset()
    graphs.clear()
    model = nn.Linear(4, 4)
    function, module = (
        compiled(lambda inputs: model(inputs).sin()),
        compiled(model, backend="eager"),
    )
    function(BATCH)

    def work():
        for _ in range(CALLS):
            function(BATCH)
        return b"stepprof" in pickle.dumps(copy.deepcopy(module))

    outcome = record(work)
    function(BATCH)
    return {**outcome, "graphs": len(graphs)}


def compiles_nothing():
    """Gives the files of ours that an update runs."""
    model, files = nn.Linear(4, 4), set()
    optimizer = torch.optim.SGD(model.parameters(), 0.01)

    def work():
        accumulate(model, optimizer, optimizer.step)
        sys.settrace(lambda frame, *_: files.add(Path(frame.f_code.co_filename)))
        optimizer.step()
        optimizer.zero_grad()
        sys.settrace(None)
        return sorted(file.name for file in files if file.is_relative_to(PACKAGE))

    return record(work)


class Overriding(nn.Sequential):
    """Hugging Face's layers call the base class in this way."""

    def __call__(self, inputs):
        return super().__call__(inputs)


def make_step(way):
    model = Overriding(nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 4))
    model[2].register_forward_hook(lambda _, __, output: output * 2)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    forward = compiled(model) if way == "module" else model
    update = compiled(optimizer.step) if way == "optimizer" else optimizer.step
    if way == "in_place":
        model.compile(backend=listing)

    def step(updates):
        forward(BATCH).sum().backward()
        if updates:
            update()
            optimizer.zero_grad()

    return compiled(step) if way == "whole_step" else step


def in_and_out_of_recordings(way, is_first_recorded):
    """Gives how often it compiled after the first stretch, and each recording's steps."""
    torch._dynamo.reset()
    step, counts = make_step(way), []

    def stretch():
        guard_failures.clear()
        for call in range(CALLS):
            step(call % 3 == 2)
        return sum(map(len, guard_failures.values()))

    for is_recorded in [is_first_recorded, not is_first_recorded] * 2:
        counts.append(record(stretch) if is_recorded else {"recorded": stretch()})
    return {
        "recompiles": sum(each["recorded"] for each in counts[1:]),
        "steps": [each["steps"] for each in counts if "steps" in each],
        "forward": all(each["has_forward"] for each in counts if "steps" in each),
    }


mode, *names = sys.argv[1:]
if mode == "plain":
    outcomes = {name: observe(globals()[name]) for name in names}
elif mode == "repeated":
    outcomes = {
        way: [in_and_out_of_recordings(way, first) for first in (False, True)] for way in names
    }
else:
    outcomes = {name: record(functools.partial(observe, globals()[name])) for name in names}
    outcomes |= {"compiles_nothing": compiles_nothing(), "earlier": compiled_before_recording()}
print(json.dumps(outcomes))
