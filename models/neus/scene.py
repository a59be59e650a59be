"""The training data: pictures of a coloured ring, as one ray for each pixel."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

CAMERA_DISTANCE = 2.5
HALF_FIELD = 0.33  # the tangent of half the field of view
RING_RADIUS, TUBE_RADIUS = 0.5, 0.22
TRACE_STEPS = 40


class Scene(NamedTuple):
    origins: Array
    directions: Array
    colors: Array
    jitter: Array  # shifts the ray's coarse samples, by up to half their spacing


def ring_distance(points: Array) -> Array:
    from_ring = np.hypot(points[:, :1], points[:, 1:2]) - RING_RADIUS
    return np.asarray(np.hypot(from_ring, points[:, 2:]) - TUBE_RADIUS)


def unit(vectors: Array) -> Array:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True))


def camera_rays(position: Array, resolution: int) -> Array:
    """The directions of a camera that looks at the origin, row by row."""
    forward = unit(-position)
    right = unit(np.cross(forward, [0.0, 0.0, 1.0]))
    down = np.cross(forward, right)
    offsets = np.linspace(-HALF_FIELD, HALF_FIELD, resolution)
    return unit(forward + offsets[:, None, None] * down + offsets[:, None] * right).reshape(-1, 3)


def make_scene(views: int, resolution: int, rng: np.random.Generator) -> Scene:
    heights = np.linspace(0.9, -0.9, views)
    angles = np.arange(views) * np.pi * (3 - 5**0.5)  # a golden spiral covers the sphere evenly
    radii = np.sqrt(1 - heights**2)
    cameras = np.stack([radii * np.cos(angles), radii * np.sin(angles), heights], 1)
    directions = np.concatenate([camera_rays(camera, resolution) for camera in cameras])
    origins = np.repeat(cameras * CAMERA_DISTANCE, resolution**2, axis=0)

    points = origins.copy()
    for _ in range(TRACE_STEPS):
        points += directions * np.minimum(ring_distance(points), 1.0)
    colors = (ring_distance(points) < 1e-2) * (0.6 + 0.4 * np.sin(4 * points))
    return Scene(origins, directions, colors, rng.uniform(-0.5, 0.5, (len(origins), 1)))
