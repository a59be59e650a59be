"""A training script with a stall in it, and no word of stepprof.

stepprof run examples/periodic_stall.py
"""

import gc

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

# An index of annotations, as datasets often keep: a million objects for the collector to visit.
annotations = [{"boxes": [number]} for number in range(500_000)]

loader = DataLoader(TensorDataset(torch.randn(12_800, 256), torch.randn(12_800, 1)), batch_size=128)
model = nn.Sequential(nn.Linear(256, 1024), nn.ReLU(), nn.Linear(1024, 1024), nn.Linear(1024, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.001)

for step, (inputs, targets) in enumerate(loader):
    loss = nn.functional.mse_loss(model(inputs), targets)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 10 == 9:
        gc.collect()

print(f"final loss {loss.item():.3f}")
