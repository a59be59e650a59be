"""A small model for `run --kernels`. Its arguments are a device, and what else it does."""

import os
import sys

import torch
from torch import nn

device, how, when = [*sys.argv[1:], "", ""][:3]
width = 2048 if device == "cuda" else 128


def say(line):
    os.write(1, f"{line}\n".encode())  # One write keeps the ranks' lines apart.


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up = nn.Linear(width, width)

    def forward(self, x):
        x = self.up(x)  # <linear>
        scores = x @ x.T  # <scores>
        return scores.softmax(-1) @ x  # <mix>


torch.manual_seed(0)
if "RANK" in os.environ:
    if device == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    torch.distributed.init_process_group("nccl" if device == "cuda" else "gloo")
model = nn.Sequential(Block(), Block()).to(device)
if "RANK" in os.environ:
    model = nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
batch = torch.randn(width // 2, width, device=device)
if how == "full_disk":

    def refuse(self, path):
        raise OSError(28, "No space left on device")

    torch.profiler.profile.export_chrome_trace = refuse

own = None
try:
    for step in range(int(when) if how == "ends_at" else 1000):
        loss = model(batch).square().mean()
        if how == "profiles_at" and step == int(when):
            with torch.profiler.profile() as own:
                torch.ones(3).cumsum(0)
        loss.backward()
        optimizer.step()  # <update>
        optimizer.zero_grad()
        say(f"step {step} {loss.item()}")
finally:
    if own is not None:
        say(f"own profile: {'aten::cumsum' in {each.name for each in own.events()}}")
    say(f"profiler left on: {torch.autograd._profiler_enabled()}")
