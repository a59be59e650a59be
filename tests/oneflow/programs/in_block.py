"""Profiles a block whose optimizer was made earlier, and checks that OneFlow is left as it was."""

import json
import sys

import oneflow as flow

import stepprof
from stepprof.capture.session import active_session


def attributes():
    optimizers, loader = sys.modules["oneflow.optim.optimizer"], flow.utils.data.dataloader
    owners = [
        *(module for name, module in sys.modules.items() if name.split(".")[0] == "oneflow"),
        *(flow.Tensor, flow.nn.Parameter, flow.nn.Module, flow.nn.Graph, flow.optim.Optimizer),
        optimizers._SourceOpOnlyResourceDependenceMode,
        *(loader.DataLoader, loader._BaseDataLoaderIter),
    ]
    return {(id(owner), name): value for owner in owners for name, value in vars(owner).items()}


def operators():
    x = flow.arange(4.0).reshape(2, 2)
    y = x + 1
    y -= 2 * x
    y **= 2
    y[0] = 1 - x[1]
    return [row.tolist() for row in (y @ x) / -(2**x)], len(y), len({x, y}), (x == y).tolist()


def record_call(*args, **kwargs):
    forbidden.append(args)


forbidden = []
flow._oneflow_internal.eager.ClusterSync = flow.profiler.profile = record_call
model = flow.nn.Linear(4, 4)
optimizer = flow.optim.SGD(model.parameters(), lr=0.1)
expected, before = operators(), attributes()

# The block ends in the middle of a traced step.
with stepprof.profile("runs", quiet=True, trace_steps=[3, 7], sync_each_step=True) as prof:
    for _ in range(8):
        model(flow.ones(2, 4)).sum().backward()
        optimizer.step()
        assert operators() == expected

after = attributes()
changed = [name for (owner, name), value in before.items() if after.get((owner, name)) is not value]
changed += [name for owner, name in after.keys() - before.keys()]
assert operators() == expected

with stepprof.profile("runs", quiet=True) as bare:
    for _ in bare.steps(range(8)):
        flow.ones(2, 2).matmul(flow.ones(2, 2))

with stepprof.profile("runs", quiet=True) as placed:
    # There is no GPU to test on, so tell the tracer that it has seen a tensor on one.
    active_session().core.recorder.adapters["oneflow"].tracer._device_in_use = True
    for _ in placed.steps(range(8)):
        made = flow.linspace(0, 1, 8)  # <made>
        made.reshape(2, 4).exp()  # <used>
        flow.ones(1) + 1

profiles = {"report": prof, "bare": bare, "placed": placed}
reports = {name: each.report().to_dict() for name, each in profiles.items()}
print(json.dumps({"changed": changed, "forbidden": len(forbidden), **reports}))
