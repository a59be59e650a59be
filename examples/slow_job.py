"""A classifier that trains more slowly than it should. docs/walkthrough.md finds out why.

stepprof run examples/slow_job.py
"""

import torch
from torch import nn
from torch.nn.functional import cross_entropy

torch.manual_seed(0)
features = torch.randn(120_000, 64)
labels = features[:, :10].argmax(dim=1)
batches = list(zip(features.split(400), labels.split(400), strict=True))
training, held_out = batches[:100], batches[100:]

model = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 10))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)


def hardest_half(logits, targets):
    losses = torch.stack([cross_entropy(logits[i], y) for i, y in enumerate(targets)])
    return losses.topk(len(losses) // 2).values.mean()


@torch.no_grad()
def validate():
    right = [model(x).argmax(dim=1) == y for x, y in held_out]
    return torch.cat(right).float().mean()


for step, (inputs, targets) in enumerate(training * 2, start=1):
    logits = model(inputs)
    loss = hardest_half(logits, targets)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 10 == 0:
        accuracy = validate()

print(f"loss {loss.item():.3f}, accuracy {accuracy:.1%}")
