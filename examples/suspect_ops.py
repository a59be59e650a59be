"""A loop with the usual mistakes in it, and the suspect-op report that lists them.

python examples/suspect_ops.py

Syncs, copies and CPU-placed ops exist only on a GPU. Without one, it lists the costliest ops.
"""

import torch
from torch import nn

import stepprof

device = "cuda" if torch.cuda.is_available() else "cpu"


class Renderer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.field = nn.Sequential(nn.Linear(64, 512), nn.ReLU(), nn.Linear(512, 64))

    def forward(self, rays: torch.Tensor) -> torch.Tensor:
        jitter = torch.rand(rays.shape)  # made on the CPU
        density = self.field(rays + jitter.to(rays.device))
        return density[density > 0].sum()  # the mask's size must be read back


model = Renderer().to(device)
optimizer = torch.optim.Adam(model.parameters())
rays = torch.randn(4096, 64, device=device)
losses = []

with stepprof.profile():
    for step in range(60):
        loss = model(rays)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        if step % 10 == 9:
            preview = model.field[0](rays).detach().repeat(8, 1).cpu().numpy()
