"""Hierarchical sampling and volume rendering.

Every constant is made on `self.made_on` and then moved to the rays' device. That is the
`cpu-tensors` switch: a port that names no device makes them on the CPU, and each move then blocks.
"""

import numpy as np

from models.backend import F, Tensor, fw, nn
from models.neus.config import Size
from models.neus.networks import ColorNetwork, SdfNetwork

EPSILON = 1e-5
FIRST_SHARPNESS = 64.0  # of the first round of sampling; it doubles in each round


def opacity(distance: Tensor, slope: Tensor, length: Tensor, sharpness: Tensor | float) -> Tensor:
    """The opacity of a section of a ray, from the signed distance at its middle."""
    change = slope * length * 0.5
    entering = fw.sigmoid((distance - change) * sharpness)
    leaving = fw.sigmoid((distance + change) * sharpness)
    return ((entering - leaving + EPSILON) / (entering + EPSILON)).clamp(0.0, 1.0)


def points_along(origins: Tensor, directions: Tensor, depths: Tensor) -> Tensor:
    return (origins.unsqueeze(1) + directions.unsqueeze(1) * depths.unsqueeze(2)).reshape(-1, 3)


class NeuS(nn.Module):
    def __init__(self, size: Size, made_on: str, rng: np.random.Generator) -> None:
        super().__init__()
        self.size = size
        self.made_on = made_on
        self.sdf = SdfNetwork(size.width, size.sdf_layers, rng)
        self.color = ColorNetwork(size.width, size.color_layers, rng)
        self.variance = nn.Parameter(fw.full((1,), 0.3))

    def forward(self, origins: Tensor, directions: Tensor, jitter: Tensor) -> tuple[Tensor, Tensor]:
        """The colour of each ray, and the normal at each of its samples."""
        with fw.no_grad():
            depths = self.sample(origins, directions, jitter)
        return self.shade(origins, directions, depths)

    def sample(self, origins: Tensor, directions: Tensor, jitter: Tensor) -> Tensor:
        """Depths across the unit sphere: even ones, then rounds of more near the surface."""
        count = self.size.coarse_samples
        closest = -(origins * directions).sum(dim=-1, keepdim=True)
        offsets = fw.linspace(-1.0, 1.0, count, device=self.made_on).to(origins.device)
        depths = closest + offsets + jitter * (2 / count)
        distances = self.distance_at(origins, directions, depths)
        for number in range(self.size.rounds):
            weights = self.weigh_sections(depths, distances, FIRST_SHARPNESS * 2**number)
            added = self.draw_depths(depths, weights)
            depths, order = fw.sort(fw.cat([depths, added], dim=-1), dim=-1)
            if number + 1 < self.size.rounds:
                distances = fw.cat([distances, self.distance_at(origins, directions, added)], -1)
                distances = fw.gather(distances, 1, order.long())
        return depths

    def distance_at(self, origins: Tensor, directions: Tensor, depths: Tensor) -> Tensor:
        output: Tensor = self.sdf(points_along(origins, directions, depths))
        return output[:, :1].reshape(depths.shape)

    def weigh_sections(self, depths: Tensor, distances: Tensor, sharpness: float) -> Tensor:
        rays, device = depths.shape[0], depths.device
        length = depths[:, 1:] - depths[:, :-1]
        slope = (distances[:, 1:] - distances[:, :-1]) / (length + EPSILON)
        flat = fw.zeros(rays, 1, device=self.made_on).to(device)
        slope = fw.minimum(slope, fw.cat([flat, slope[:, :-1]], dim=-1)).clamp(-1e3, 0.0)
        alpha = opacity((distances[:, 1:] + distances[:, :-1]) * 0.5, slope, length, sharpness)
        clear = fw.ones(rays, 1, device=self.made_on).to(device)
        return alpha * fw.cumprod(fw.cat([clear, 1 - alpha[:, :-1]], dim=-1), dim=-1)

    def draw_depths(self, depths: Tensor, weights: Tensor) -> Tensor:
        """Invert the weights' distribution at evenly spaced quantiles."""
        count, (rays, known) = self.size.fine_samples, depths.shape
        weights = weights + EPSILON
        cdf = fw.cumsum(weights / weights.sum(dim=-1, keepdim=True), dim=-1)
        cdf = fw.cat([fw.zeros_like(cdf[:, :1]), cdf], dim=-1)
        edge = 0.5 / count
        quantiles = fw.linspace(edge, 1 - edge, count, device=self.made_on).to(depths.device)
        quantiles = quantiles.unsqueeze(0).repeat(rays, 1)
        above = fw.searchsorted(cdf, quantiles, right=True).clamp(1, known - 1)
        below = above - 1
        low, high = fw.gather(cdf, 1, below), fw.gather(cdf, 1, above)
        near, far = fw.gather(depths, 1, below), fw.gather(depths, 1, above)
        return near + (far - near) * (quantiles - low) / (high - low).clamp(min=EPSILON)

    def shade(self, origins: Tensor, directions: Tensor, depths: Tensor) -> tuple[Tensor, Tensor]:
        (rays, samples), device = depths.shape, depths.device
        spacing = 2 / self.size.coarse_samples
        last = fw.full((rays, 1), spacing, device=self.made_on).to(device)
        length = fw.cat([depths[:, 1:] - depths[:, :-1], last], dim=-1)
        points = points_along(origins, directions, depths + length * 0.5).requires_grad_(True)
        views = directions.unsqueeze(1).repeat(1, samples, 1).reshape(-1, 3)

        output = self.sdf(points)
        distance, features = output[:, :1], output[:, 1:]
        (normals,) = fw.autograd.grad(
            distance, points, fw.ones_like(distance), retain_graph=True, create_graph=True
        )
        colors = self.color(points, normals, views, features).reshape(rays, samples, 3)

        slope = -F.relu(-(views * normals).sum(dim=-1)).reshape(rays, samples)
        alpha = opacity(distance.reshape(rays, samples), slope, length, fw.exp(self.variance * 10))
        # A sum of logarithms, because the backward pass of cumprod syncs a CUDA device.
        absorbed = fw.log(1 - alpha[:, :-1] + EPSILON)
        clear = fw.zeros(rays, 1, device=self.made_on).to(device)
        weights = alpha * fw.exp(fw.cumsum(fw.cat([clear, absorbed], dim=-1), dim=-1))
        return (colors * weights.unsqueeze(2)).sum(dim=1), normals
