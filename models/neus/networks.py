"""The signed-distance and colour networks.

Weights come from numpy, so that one seed gives the same model on either framework.
"""

import math
from itertools import pairwise

import numpy as np

from models.backend import F, Tensor, fw, nn, upload
from models.neus.scene import Array

POINT_FREQUENCIES, VIEW_FREQUENCIES = 6, 4
INITIAL_RADIUS = 0.5


def encode(x: Tensor, frequencies: int) -> Tensor:
    waves = [wave(x * 2.0**k) for k in range(frequencies) for wave in (fw.sin, fw.cos)]
    return fw.cat([x, *waves], dim=-1)


def encoded_width(frequencies: int) -> int:
    return 3 + 6 * frequencies


class NormedLinear(nn.Module):
    """A linear layer with weight normalisation."""

    def __init__(self, weight: Array, bias: float = 0.0) -> None:
        super().__init__()
        self.direction = nn.Parameter(upload(weight))
        self.gain = nn.Parameter(upload(np.linalg.norm(weight, axis=1, keepdims=True)))
        self.bias = nn.Parameter(upload(np.full(len(weight), bias)))

    def forward(self, x: Tensor) -> Tensor:
        length = self.direction.square().sum(dim=1, keepdim=True).sqrt()
        return F.linear(x, self.direction * (self.gain / length)) + self.bias


class SdfNetwork(nn.Module):
    """Points to their signed distance (column 0) and features. It starts out as a sphere."""

    def __init__(self, width: int, depth: int, rng: np.random.Generator) -> None:
        super().__init__()
        inputs = encoded_width(POINT_FREQUENCIES)
        self.skip = depth // 2
        layers = []
        for index in range(depth):
            outputs = width - inputs if index + 1 == self.skip else width
            weight = rng.normal(0, math.sqrt(2 / outputs), (outputs, width if index else inputs))
            if index in (0, self.skip):
                weight[:, 3 - inputs :] = 0  # the sphere needs the point, not its waves
            layers.append(NormedLinear(weight))
        self.layers = nn.ModuleList(layers)
        last = rng.normal(math.sqrt(math.pi / width), 1e-4, (1 + width, width))
        self.head = NormedLinear(last, bias=-INITIAL_RADIUS)

    def forward(self, points: Tensor) -> Tensor:
        x = encoded = encode(points, POINT_FREQUENCIES)
        for index, layer in enumerate(self.layers):
            if index == self.skip:
                x = fw.cat([x, encoded], dim=-1) / math.sqrt(2)
            x = F.softplus(layer(x), beta=100)
        output: Tensor = self.head(x)
        return output


class ColorNetwork(nn.Module):
    def __init__(self, width: int, depth: int, rng: np.random.Generator) -> None:
        super().__init__()
        widths = [6 + encoded_width(VIEW_FREQUENCIES) + width, *[width] * depth, 3]
        layers: list[nn.Module] = []
        for inputs, outputs in pairwise(widths):
            weight = rng.uniform(-1, 1, (outputs, inputs)) / math.sqrt(inputs)
            layers += [NormedLinear(weight), nn.ReLU()]
        self.layers = nn.Sequential(*layers[:-1])

    def forward(self, points: Tensor, normals: Tensor, views: Tensor, features: Tensor) -> Tensor:
        x = fw.cat([points, normals, encode(views, VIEW_FREQUENCIES), features], dim=-1)
        return fw.sigmoid(self.layers(x))
