"""One step of NeuS, the slow ways and the mended ways."""

import sys
from pathlib import Path

import numpy as np

from models.backend import Tensor, fw, nn, upload
from models.neus.config import Size
from models.neus.render import NeuS
from models.neus.scene import make_scene
from models.previews import Previews

EIKONAL_WEIGHT = 0.1


class Training:
    def __init__(
        self,
        size: Size,
        device: str,
        slow: frozenset[str] = frozenset(),
        forward_only: bool = False,
        seed: int = 0,
        out: Path | None = None,
    ) -> None:
        rng = np.random.default_rng(seed)
        self.size, self.device, self.slow, self.forward_only = size, device, slow, forward_only
        made_on = "cpu" if "cpu-tensors" in slow else device
        self.model: nn.Module = NeuS(size, made_on, rng).to(device)
        self.optimizer = fw.optim.Adam(self.model.parameters(), lr=size.learning_rate)

        data_on = "cpu" if "host-pixels" in slow else device
        scene = make_scene(size.views, size.resolution, rng)
        self.columns = [upload(column, data_on) for column in scene]
        self.order = fw.tensor(rng.permutation(len(scene.colors))).to(data_on)

        self.canvas = fw.zeros(len(scene.colors), 3, device=device)  # each pixel's newest colour
        self.previews = Previews(out, at_once="previews" in slow)
        self.normals = fw.zeros(0, 3, device=device)
        self.normal_length_sum = fw.zeros(1, device=device)
        self.steps_done = 0

    def step(self) -> Tensor:
        pixels, origins, directions, target, jitter = self.pick_pixels()
        color, normals = self.model(origins, directions, jitter)
        color_loss = (color - target).abs().sum(dim=-1).mean()
        eikonal_loss = (lengths(normals) - 1).square().mean()
        loss: Tensor = color_loss + EIKONAL_WEIGHT * eikonal_loss
        if not self.forward_only:
            self.optimizer.zero_grad()
            loss.backward()  # type: ignore[no-untyped-call]
            self.optimizer.step()

        self.steps_done += 1
        if "print-loss" in self.slow:
            line = f"colour {color_loss.item():.4f}, eikonal {eikonal_loss.item():.4f}"
            print(f"step {self.steps_done}: {line}", file=sys.stderr)
        self.track_normals(normals.detach())
        self.canvas[pixels] = color.detach()
        if self.steps_done % self.size.preview_every == 0:
            self.previews.add(self.steps_done, self.canvas.reshape(-1, self.size.resolution, 3))
        return loss.detach()

    def pick_pixels(self) -> list[Tensor]:
        """The next pixels of a shuffled order, and their rows of the scene."""
        batches = len(self.order) // self.size.rays
        first = self.steps_done % batches * self.size.rays
        pixels = self.order[first : first + self.size.rays]
        rows = [fw.index_select(column, 0, pixels) for column in self.columns]
        return [tensor.to(self.device) for tensor in (pixels, *rows)]

    def track_normals(self, normals: Tensor) -> None:
        if "growing-buffer" in self.slow:
            self.normals = fw.cat([self.normals, normals])
        else:
            self.normal_length_sum += lengths(normals).mean()

    def finish(self) -> dict[str, float]:
        self.previews.finish()
        if "growing-buffer" in self.slow:
            per_step = lengths(self.normals).reshape(self.steps_done, -1).mean(dim=1)
            self.normal_length_sum = per_step.sum()
        return {"mean_normal_length": self.normal_length_sum.item() / self.steps_done}


def lengths(vectors: Tensor) -> Tensor:
    return (vectors.square().sum(dim=-1) + 1e-12).sqrt()
