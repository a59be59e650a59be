"""Disco diffusion's sizes and switches."""

from dataclasses import dataclass

SWITCHES = {
    "item-resize": "read each resize's padding from the device, with four .item() calls",
    "previews": "download and write each preview inside the loop",
}


@dataclass(frozen=True)
class Size:
    height: int
    width: int
    unet_channels: tuple[int, ...]  # of each level
    unet_blocks: int  # in each level
    attention_levels: int  # counted from the coarsest
    secondary_channels: tuple[int, ...]
    # Each is a vision transformer's (patch, width, layers), or None for ResNet-50.
    encoders: tuple[tuple[int, int, int] | None, ...]
    cut_size: int
    cut_batches: int
    overviews: int  # in each batch
    crops: int
    steps: int
    preview_every: int = 20
    images: int = 1


SIZES = {
    "small": Size(
        height=32,
        width=32,
        unet_channels=(16, 32),
        unet_blocks=1,
        attention_levels=1,
        secondary_channels=(8, 16),
        encoders=((4, 32, 1),),
        cut_size=16,
        cut_batches=2,
        overviews=2,
        crops=6,
        steps=100,
    ),
    "published": Size(
        height=768,
        width=1280,
        unet_channels=(128, 256, 256, 512, 512, 1024, 1024),
        unet_blocks=2,
        attention_levels=3,
        secondary_channels=(64, 128, 128, 256, 256, 512),
        encoders=((32, 768, 12), (16, 768, 12), None),
        cut_size=224,
        cut_batches=4,
        overviews=4,
        crops=12,
        steps=240,
    ),
}
