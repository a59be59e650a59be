"""The views of an image that the encoders see. Chance comes from Python, never from a tensor."""

import math
import random

from models.backend import F, Tensor, fw
from models.disco.config import Size
from models.disco.resize import resize

NOISE = 0.01
MAX_TURN, MAX_SHIFT, MAX_JITTER = math.radians(10), 0.1, 0.1


def grey(image: Tensor) -> Tensor:
    return (0.299 * image[:, :1] + 0.587 * image[:, 1:2] + 0.114 * image[:, 2:]).repeat(1, 3, 1, 1)


def make_cutouts(image: Tensor, size: Size, rng: random.Random, read_padding: bool) -> Tensor:
    """Overviews of the whole image (plain, mirrored, grey or both), then random square crops."""
    whole = resize(image, size.cut_size, read_padding)
    cutouts = []
    for index in range(size.overviews):
        view = fw.flip(whole, [3]) if index & 1 else whole
        cutouts.append(grey(view) if index & 2 else view)
    for _ in range(size.crops):
        side = rng.randint(size.cut_size, min(size.height, size.width))
        top, left = rng.randint(0, size.height - side), rng.randint(0, size.width - side)
        crop = image[:, :, top : top + side, left : left + side]
        cutouts.append(resize(crop, size.cut_size, read_padding))
    return fw.cat(cutouts)


def augment(cutouts: Tensor, rng: random.Random) -> Tensor:
    if rng.random() < 0.5:
        cutouts = fw.flip(cutouts, [3])
    cutouts = turn_and_shift(cutouts + NOISE * fw.randn_like(cutouts), rng)
    brightness, saturation = (1 + rng.uniform(-MAX_JITTER, MAX_JITTER) for _ in range(2))
    if rng.random() < 0.1:
        saturation = 0.0
    cutouts = (saturation * cutouts + (1 - saturation) * grey(cutouts)) * brightness
    return cutouts + NOISE * fw.randn_like(cutouts)


def turn_and_shift(cutouts: Tensor, rng: random.Random) -> Tensor:
    count, _, side, _ = cutouts.shape
    angle = rng.uniform(-MAX_TURN, MAX_TURN)
    axis = fw.arange(side, dtype=fw.float32, device=cutouts.device) * (2 / (side - 1)) - 1
    x, y = axis.unsqueeze(0), axis.unsqueeze(1)
    across = x * math.cos(angle) - y * math.sin(angle) + rng.uniform(-MAX_SHIFT, MAX_SHIFT)
    down = x * math.sin(angle) + y * math.cos(angle) + rng.uniform(-MAX_SHIFT, MAX_SHIFT)
    grid = fw.stack([across, down], dim=2).unsqueeze(0).repeat(count, 1, 1, 1)
    return F.grid_sample(cutouts, grid, align_corners=True)
