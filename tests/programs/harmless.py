"""Prints everything that a profiler could disturb, so that two runs can be compared."""

import copy
import pickle
import random
import sys
import warnings

import numpy
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset

DEVICE = "cuda" if "cuda" in sys.argv else "cpu"


def seed():
    random.seed(1)
    numpy.random.seed(1)
    torch.manual_seed(1)


class Model(nn.Module):
    def __init__(self, breaks=False):
        super().__init__()
        self.breaks = breaks
        self.first, self.last = nn.Linear(8, 8), nn.Linear(8, 1)
        self.attention = nn.MultiheadAttention(8, 2, dropout=0.1)

    def forward(self, inputs):
        hidden = self.first(torch.Tensor.to(inputs, DEVICE).to(torch.float32)).sigmoid()
        if self.breaks and hidden.sum().item() > -1:
            hidden = hidden * 2
        hidden = self.attention(hidden, hidden, hidden)[0] + hidden.cumprod(1)
        return self.last(hidden * hidden.prod(1, keepdim=True))


def train(model, forward, steps=12, workers=0, after_step=lambda: None):
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 3)
    data = TensorDataset(torch.randn(steps * 4, 8))
    losses = []
    for (inputs,) in DataLoader(data, batch_size=4, shuffle=True, num_workers=workers):
        loss = forward(inputs.to(DEVICE)).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        warnings.warn("shown once", stacklevel=1)
        losses.append(loss.item().hex())
        after_step()
    print(losses, random.random(), numpy.random.rand(), torch.rand(1).item())


def eager():
    model = Model().to(DEVICE)
    train(model, model, workers=2)
    print(sorted(vars(pickle.loads(pickle.dumps(model)))), sorted(vars(copy.deepcopy(model))))
    print(sys.argv, sys.path[0], __name__, input())


def compiled():
    for options, breaks in (({"fullgraph": True}, False), ({}, True)):
        graphs, calls = [], []

        def backend(graph, _, graphs=graphs, calls=calls):
            graphs.append([str(node.op) for node in graph.graph.nodes])
            return lambda *inputs: (calls.append(1), graph(*inputs))[1]

        torch._dynamo.reset()
        model = Model(breaks).to(DEVICE)
        train(model, torch.compile(model, backend=backend, **options))
        print(graphs, len(calls))


def compiled_under_a_default_device():
    graphs = []
    model = Model().to(DEVICE)
    torch._dynamo.reset()
    compiled = torch.compile(model, backend=lambda g, _: (graphs.append(1), g)[1], fullgraph=True)

    def forward(inputs):
        with torch.device(DEVICE):
            return compiled(inputs)

    train(model, forward)
    print(graphs)


def own_profiler():
    model = Model().to(DEVICE)
    counts = []
    with torch.profiler.profile(
        schedule=torch.profiler.schedule(wait=1, warmup=1, active=8, repeat=1),
        on_trace_ready=lambda done: counts.append({e.key: e.count for e in done.key_averages()}),
    ) as profiler:
        train(model, model, after_step=profiler.step)
    print(counts[0]["aten::linear"], counts[0]["aten::sigmoid"], counts[0]["aten::prod"])


def transforms():
    model = Model().to(DEVICE)
    train(model, lambda inputs: checkpoint(model, inputs, use_reentrant=False))
    train(model, lambda inputs: checkpoint(model, inputs.requires_grad_(), use_reentrant=True))
    train(model, nn.DataParallel(model))
    layer = nn.Sequential(nn.LazyLinear(8), nn.Tanh()).to(DEVICE)
    layer(torch.ones(8, device=DEVICE))
    train(layer, lambda inputs: torch.func.vmap(torch.func.jacrev(layer))(inputs))
    train(layer, torch.fx.symbolic_trace(layer))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        scripted, traced = torch.jit.script(layer), torch.jit.trace(layer, torch.ones(8).to(DEVICE))
    train(scripted, scripted)
    train(traced, traced)


def own_modes():
    from torch.utils.flop_counter import FlopCounterMode

    model, flops = Model().to(DEVICE), []

    def counted(inputs):
        with FlopCounterMode(display=False) as counter:
            result = model(inputs)
        flops.append(counter.get_total_flops())
        with torch.inference_mode():
            model(inputs)
        return result

    train(model, counted)
    print(flops)


for name in sys.argv[1].split(","):
    seed()
    globals()[name]()
sys.exit(7)
