"""Guided DDIM sampling. Nothing is trained, so there is no optimizer."""

import math
import random
from pathlib import Path

from models.backend import Tensor, fw, nn
from models.disco.config import Size
from models.disco.cutouts import augment, make_cutouts
from models.disco.networks import EMBEDDING_WIDTH, UNet, VisionTransformer
from models.previews import Previews
from models.resnet.network import make_resnet50

GUIDANCE_SCALE, VARIATION_SCALE, RANGE_SCALE = 5000.0, 10.0, 150.0
MAX_GRADIENT = 0.05  # root mean square


def signal_and_noise(t: float) -> tuple[float, float]:
    """The cosine schedule: t = 1 is pure noise."""
    return math.cos(t * math.pi / 2), math.sin(t * math.pi / 2)


def unit(x: Tensor) -> Tensor:
    return x / x.square().sum(dim=-1, keepdim=True).sqrt()


def spherical_distance(x: Tensor, y: Tensor) -> Tensor:
    chord = (unit(x) - unit(y)).square().sum(dim=-1).sqrt()
    return fw.asin(chord / 2).square().mean() * 2


def total_variation(image: Tensor) -> Tensor:
    across, down = image[:, :, :, 1:] - image[:, :, :, :-1], image[:, :, 1:] - image[:, :, :-1]
    return across.square().mean() + down.square().mean()


def out_of_range(image: Tensor) -> Tensor:
    return (image - image.clamp(-1.0, 1.0)).square().mean()


class Diffusion(nn.Module):
    """Calling it takes one step, from time `t` to `next_t`."""

    def __init__(self, size: Size, read_padding: bool, skip_augs: bool, seed: int) -> None:
        super().__init__()
        self.size, self.read_padding, self.skip_augs = size, read_padding, skip_augs
        self.rng = random.Random(seed)
        self.unet = UNet(size.unet_channels, size.unet_blocks, size.attention_levels)
        self.secondary = UNet(size.secondary_channels, blocks=1, attention_levels=0)
        self.encoders = nn.ModuleList(
            VisionTransformer(size.cut_size, *shape) if shape else make_resnet50(EMBEDDING_WIDTH)
            for shape in size.encoders
        )
        # A random direction for each encoder stands in for the embedding of a text.
        self.prompts = nn.Parameter(fw.randn(len(size.encoders), EMBEDDING_WIDTH))
        for parameter in self.parameters():
            parameter.requires_grad_(False)

    def forward(self, x: Tensor, t: float, next_t: float) -> tuple[Tensor, Tensor, Tensor]:
        """The next noisy image, the clean one that it points to, and the distance to the prompt."""
        signal, noise = signal_and_noise(t)
        gradient, distance = self.guide(x, t)
        with fw.no_grad():
            velocity = self.unet(x, t) + gradient * (noise / max(signal, 0.1))
            clean, epsilon = signal * x - noise * velocity, noise * x + signal * velocity
            signal, noise = signal_and_noise(next_t)
            return signal * clean + noise * epsilon, clean, distance

    def guide(self, x: Tensor, t: float) -> tuple[Tensor, Tensor]:
        """The gradient of the losses at x, by way of the secondary denoiser's clean image."""
        signal, noise = signal_and_noise(t)
        x = x.detach().requires_grad_(True)
        estimate = (signal * x - noise * self.secondary(x, t)) * noise + x * (1 - noise)
        image = estimate.detach().requires_grad_(True)
        penalty = VARIATION_SCALE * total_variation(image) + RANGE_SCALE * out_of_range(image)
        (gradient,) = fw.autograd.grad(penalty, image)
        distances = []
        for index, encoder in enumerate(self.encoders):
            for _ in range(self.size.cut_batches):
                cutouts = make_cutouts((image + 1) / 2, self.size, self.rng, self.read_padding)
                if not self.skip_augs:
                    cutouts = augment(cutouts, self.rng)
                distance = spherical_distance(encoder(cutouts * 2 - 1), self.prompts[index])
                (part,) = fw.autograd.grad(distance, image)
                gradient = gradient + part * (GUIDANCE_SCALE / self.size.cut_batches)
                distances.append(distance.detach())
        (gradient,) = fw.autograd.grad(estimate, x, gradient)
        magnitude = gradient.square().mean().sqrt()
        gradient = gradient * (MAX_GRADIENT / magnitude.clamp(min=MAX_GRADIENT))
        return gradient, fw.stack(distances).mean()


class Sampling:
    def __init__(
        self,
        size: Size,
        device: str,
        slow: frozenset[str] = frozenset(),
        skip_augs: bool = False,
        seed: int = 0,
        out: Path | None = None,
    ) -> None:
        self.size = size
        self.model: nn.Module = Diffusion(size, "item-resize" in slow, skip_augs, seed)
        self.model.to(device).eval()
        self.x = fw.randn(size.images, 3, size.height, size.width, device=device)
        self.previews = Previews(out, at_once="previews" in slow)
        self.steps_done = 0

    def step(self) -> Tensor:
        position = self.steps_done % self.size.steps
        if self.steps_done and not position:  # that picture is finished: start another
            self.x = fw.randn_like(self.x)
        t, next_t = 1 - position / self.size.steps, 1 - (position + 1) / self.size.steps
        outputs: tuple[Tensor, Tensor, Tensor] = self.model(self.x, t, next_t)
        self.x, clean, distance = outputs
        self.steps_done += 1
        if self.steps_done % self.size.preview_every == 0:
            self.previews.add(self.steps_done, (clean[0].permute(1, 2, 0) + 1) / 2)
        return distance

    def finish(self) -> dict[str, float]:
        self.previews.finish()
        return {"image_mean_square": self.x.square().mean().item()}
