"""Pictures of a run's progress, written as PNG files."""

import struct
import tempfile
import zlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from models.backend import Tensor, fw


def encode_png(image: NDArray[np.uint8]) -> bytes:
    """`image` is (height, width, 3)."""

    def chunk(body: bytes) -> bytes:
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = struct.pack(">2I5B", image.shape[1], image.shape[0], 8, 2, 0, 0, 0)
    rows = b"".join(b"\0" + row.tobytes() for row in image)
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks))


class Previews:
    """Slow: download and write each picture at once. Mended: keep it until the loop is over."""

    def __init__(self, folder: Path | None, at_once: bool) -> None:
        self.folder = folder
        self.at_once = at_once
        self.kept: dict[int, Tensor] = {}

    def add(self, step: int, image: Tensor) -> None:
        """`image` is (height, width, 3), from 0 to 1."""
        pixels = (image.clamp(0, 1) * 255).to(fw.uint8)
        if self.at_once:
            self.write(step, pixels)
        else:
            self.kept[step] = pixels

    def finish(self) -> None:
        while self.kept:
            self.write(*self.kept.popitem())

    def write(self, step: int, pixels: Tensor) -> None:
        array = pixels.cpu().numpy()
        if self.folder is None:
            with tempfile.TemporaryFile() as file:
                file.write(encode_png(array))
        else:
            self.folder.mkdir(parents=True, exist_ok=True)
            (self.folder / f"{step:06}.png").write_bytes(encode_png(array))
