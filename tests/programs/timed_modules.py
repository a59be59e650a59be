"""A model whose modules take known times. The argument names how it is trained."""

import sys
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.checkpoint import checkpoint

HOW = sys.argv[1]
DEVICE = "cuda" if HOW == "on_device" else "cpu"


def work(milliseconds):
    if DEVICE == "cuda":
        torch.cuda._sleep(int(milliseconds * CYCLES_IN_A_MILLISECOND))
    else:
        time.sleep(milliseconds / 1e3)


def count_cycles():
    edges = [torch.cuda.Event(enable_timing=True) for _ in range(2)]
    torch.cuda._sleep(50_000_000)
    edges[0].record()
    torch.cuda._sleep(50_000_000)
    edges[1].record()
    torch.cuda.synchronize()
    return 50_000_000 / edges[0].elapsed_time(edges[1])


class Work(torch.autograd.Function):
    @staticmethod
    def forward(context, inputs, forward_ms, backward_ms):
        context.backward_ms = backward_ms
        context.save_for_backward(inputs)
        work(forward_ms)
        return inputs.clone()

    @staticmethod
    def backward(context, gradient):
        (inputs,) = context.saved_tensors
        work(context.backward_ms)
        return gradient.view_as(inputs), None, None


class Layer(nn.Linear):
    def __init__(self, *milliseconds):
        super().__init__(8, 8)
        self.milliseconds = milliseconds

    @torch.compiler.disable
    def forward(self, inputs):
        return super().forward(Work.apply(inputs, *self.milliseconds))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.attn, self.act, self.mlp = Layer(4, 12), nn.ReLU(inplace=True), Layer(8, 4)

    def forward(self, inputs):
        return self.mlp(self.act(self.attn(inputs)))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.shared = nn.Linear(8, 8), Layer(3, 5)
        self.blocks = nn.ModuleList([Block(), Block()])

    def forward(self, inputs):
        hidden = self.embed(inputs)
        for block in self.blocks:
            hidden = self.shared(hidden)
            if HOW in ("checkpointed", "reentrant"):
                hidden = checkpoint(block, hidden, use_reentrant=HOW == "reentrant")
            else:
                hidden = block(hidden)
        return hidden

    def loss(self, inputs):
        return self.blocks[1](self.blocks[0](self.shared(self.embed(inputs)))).sum()


CYCLES_IN_A_MILLISECOND = count_cycles() if DEVICE == "cuda" else 0
model = Net().to(DEVICE)
if HOW in ("ddp", "fsdp"):
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
if HOW == "ddp":
    model = nn.parallel.DistributedDataParallel(model)
if HOW == "fsdp":
    from torch.distributed.fsdp import fully_shard

    mesh = dist.device_mesh.init_device_mesh("cpu", (1,))
    for part in (*model.blocks, model):
        fully_shard(part, mesh=mesh)
if HOW == "compiled":
    model.blocks[1] = torch.compile(model.blocks[1], backend="eager")
optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
inputs = torch.ones(4, 8, device=DEVICE)
for _ in range(30):
    for _ in range(2 if HOW == "accumulated" else 1):
        loss = model.loss(inputs) if HOW == "from_a_method" else model(inputs).sum()
        loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    loss.item()
