"""NeuS's sizes and switches."""

from dataclasses import dataclass

SWITCHES = {
    "cpu-tensors": "make the renderer's constants on the CPU and upload them",
    "host-pixels": "pick each batch's pixels on the host and upload them",
    "print-loss": "read and print the losses in every step",
    "previews": "download and write each preview inside the loop",
    "growing-buffer": "keep every step's normals to take their mean at the end",
}


@dataclass(frozen=True)
class Size:
    width: int
    sdf_layers: int  # the input enters again halfway
    color_layers: int
    rays: int
    coarse_samples: int
    fine_samples: int  # in each round
    rounds: int
    views: int
    resolution: int
    learning_rate: float
    steps: int
    preview_every: int


SIZES = {
    "small": Size(
        width=64,
        sdf_layers=4,
        color_layers=2,
        rays=64,
        coarse_samples=16,
        fine_samples=4,
        rounds=4,
        views=8,
        resolution=32,
        learning_rate=2e-3,
        steps=200,
        preview_every=10,
    ),
    "published": Size(
        width=256,
        sdf_layers=8,
        color_layers=4,
        rays=512,
        coarse_samples=64,
        fine_samples=16,
        rounds=4,
        views=32,
        resolution=128,
        learning_rate=5e-4,
        steps=10_000,
        preview_every=2500,
    ),
}
