"""Separable cubic resizing with antialiasing, built from small ops on every call."""

import math

from models.backend import F, Tensor, fw

SUPPORT = 4  # the cubic kernel's width, in pixels


def cubic(x: Tensor) -> Tensor:
    """Keys' kernel with a = -0.5."""
    x = x.abs()
    inner = (1.5 * x - 2.5) * x * x + 1
    outer = ((2.5 - 0.5 * x) * x - 4) * x + 2
    return fw.where(x <= 1, inner, outer * (x < 2).float())


def resize(image: Tensor, side: int, read_padding: bool) -> Tensor:
    """(batch, channels, height, width) to (batch, channels, side, side)."""
    for _ in range(2):
        image = resize_rows(image, side, read_padding).transpose(2, 3)
    return image


def resize_rows(image: Tensor, side: int, read_padding: bool) -> Tensor:
    length = image.shape[3]
    stretch = max(1.0, length / side)  # shrinking widens the kernel
    count = math.ceil(SUPPORT * stretch)
    centres = (fw.arange(side, dtype=fw.float32, device=image.device) + 0.5) * (length / side) - 0.5
    first = fw.ceil(centres - SUPPORT * stretch / 2)
    taps = first.unsqueeze(1) + fw.arange(count, dtype=fw.float32, device=image.device)
    weights = cubic((centres.unsqueeze(1) - taps) / stretch)
    weights = weights / weights.sum(dim=1, keepdim=True)

    # Taps beyond an edge take the edge's pixel. The slow way pads the image to fit them, and must
    # ask the device how far they reach. Clamping them alone gives the same pixels.
    if read_padding:
        before = max(0, -int(taps[0, 0].item()))
        after = max(0, int(taps[-1, -1].item()) - length + 1)
        image = F.pad(image, (before, after, 0, 0), mode="replicate")
        taps = taps + before
    indices = taps.clamp(0, image.shape[3] - 1).long().flatten()
    pixels = fw.index_select(image, 3, indices).reshape(*image.shape[:3], side, count)
    return (pixels * weights).sum(dim=4)
