"""The framework of this process: OneFlow if it was imported first, and otherwise PyTorch."""

import sys
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING or "oneflow" not in sys.modules:
    import torch as fw
    from torch import Tensor, nn
    from torch.nn import functional as F
else:
    import oneflow as fw
    from oneflow import Tensor, nn
    from oneflow.nn import functional as F

__all__ = ["F", "Tensor", "fw", "nn", "pick_device", "upload", "wait"]


def pick_device() -> str:
    return "cuda" if fw.cuda.is_available() else "cpu"


def upload(array: NDArray[Any], device: str = "cpu") -> Tensor:
    """A float32 copy of the array."""
    return fw.tensor(np.ascontiguousarray(array, dtype=np.float32)).to(device)


def wait(device: str) -> None:
    """Return once all queued work is done. OneFlow queues work on the CPU too."""
    if fw.__name__ == "oneflow":
        sys.modules["oneflow"]._oneflow_internal.eager.Sync()
    elif device.startswith("cuda"):
        fw.cuda.synchronize()
