"""Profile one loop from inside the program, with marked steps and a phase of its own.

python examples/wrap_loop.py
"""

import torch
from torch import nn

import stepprof

model = nn.Sequential(nn.Linear(128, 512), nn.ReLU(), nn.Linear(512, 10))
optimizer = torch.optim.AdamW(model.parameters())
batches = ((torch.randn(256, 128), torch.randint(10, (256,))) for _ in range(120))
history = [torch.randn(16) for _ in range(5_000)]

with stepprof.profile() as prof:
    for step, (inputs, labels) in enumerate(prof.steps(batches)):
        with stepprof.phase("augment"):
            inputs = inputs + 0.1 * torch.randn_like(inputs)
        loss = nn.functional.cross_entropy(model(inputs), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 20 == 19:
            torch.save({"model": model.state_dict(), "history": history}, f"{prof.path}/state.pt")

for finding in prof.report().findings:
    print(finding.cause, finding.period, finding.site and finding.site.line)
