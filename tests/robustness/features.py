"""Trains with each feature of PyTorch, plain and then profiled, and prints both outcomes."""

import json
import sys

import torch
from torch import nn
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

import stepprof

STEPS = 10
seen = []  # graphs, compiled calls and whatever else the program can observe


def backend(graph, _):
    seen.append(len(graph.graph.nodes))
    return lambda *inputs: (seen.append("called"), graph(*inputs))[1]


def autocast(model, inputs):
    with torch.autocast("cpu", torch.bfloat16):
        return model(inputs.expand(3, 4, 16).transpose(0, 1)).float()


def jagged(model, inputs):
    return model(torch.nested.nested_tensor([inputs, inputs[:2]], layout=torch.jagged)).values()


def gradient_penalty(model, inputs):
    inputs.requires_grad_()
    return torch.autograd.grad(model(inputs).sum(), inputs, create_graph=True)[0]


def cond(model, inputs):
    hidden = model(inputs)
    return torch.cond(hidden.sum() > 0, lambda each: each.sin(), lambda each: each.cos(), (hidden,))


def flex_attention_first(model, inputs):
    from torch.nn.attention.flex_attention import flex_attention

    heads = inputs[None, None]
    return model(flex_attention(heads, heads, heads))


def inference_mode_first(model, inputs):
    with torch.inference_mode():
        target = functional.relu(TEACHER(inputs))
    with FlopCounterMode(display=False) as counter:
        result = model(inputs)
    seen.append(counter.get_total_flops())
    return result - target.clone()


@stepprof.phase("inner")
def _phases(model, inputs):
    with stepprof.phase("model"):
        return model(inputs)


def _phase_with_a_break(model, inputs):
    with stepprof.phase("model"):
        hidden = model(inputs * 2)
        torch._dynamo.graph_break()
        return hidden.sin()


TEACHER = nn.Linear(16, 16)
compiled_phases = torch.compile(lambda *given: _phases(*given), backend=backend, fullgraph=True)
compiled_phase_with_a_break = torch.compile(_phase_with_a_break, backend=backend)


def train(forward):
    torch.manual_seed(0)
    torch._dynamo.reset()
    seen.clear()
    model = nn.Sequential(nn.Linear(16, 16), nn.SiLU(), nn.Linear(16, 16))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(STEPS):
        loss = forward(model, torch.randn(4, 16)).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        seen.append(loss.item().hex())
    return list(seen)


def outcome(run):
    try:
        result = run()
    except Exception as error:
        return {"error": repr(error)}
    keys = torch._C._dispatch_tls_local_include_set()
    return {"seen": result, "keys": str(keys), "modes": torch._C._len_torch_dispatch_stack()}


def compare(name):
    forward, profile = globals()[name], stepprof.profile(out=name, quiet=True)

    def profiled():
        with profile:
            return train(forward)

    plain = outcome(lambda: train(forward))
    if "error" in plain:
        return {"plain": plain}
    result = {"plain": plain, "profiled": outcome(profiled)}
    try:
        return {**result, "steps": profile.report().to_dict()["steps"]["count"]}
    except stepprof.StepprofError:
        return {**result, "steps": 0}


print(json.dumps({name: compare(name) for name in sys.argv[1:]}))
