"""What the hardware can do in smaller number formats, and what the program has turned on."""

from collections.abc import Iterable
from typing import Any

import torch

from stepprof.capture.patching import torch_internals as internals


def read_numeric_settings(devices: Iterable[str]) -> dict[str, Any]:
    """`devices` are those that traced ops ran on, so PyTorch has their properties at hand."""
    cards = sorted(each for each in devices if each.startswith("cuda"))
    if not cards:
        return {"cpu_has_bfloat16": internals.has_bfloat16_cpu()}
    cudnn = torch.backends.cudnn
    return {
        "generation": torch.cuda.get_device_properties(cards[0]).major,
        "is_rocm": torch.version.hip is not None,
        "tf32_products": _allows_tf32(torch.backends.cuda.matmul, torch.backends.cuda.matmul),
        "tf32_convolutions": _allows_tf32(getattr(cudnn, "conv", None), cudnn),
        "tf32_recurrent": _allows_tf32(getattr(cudnn, "rnn", None), cudnn),
        "cudnn": bool(cudnn.enabled),
        "deterministic": bool(cudnn.deterministic or torch.are_deterministic_algorithms_enabled()),
    }


def _allows_tf32(newer: Any, older: Any) -> bool:
    """Once the program has used the newer switch, reading the older one raises."""
    precision = getattr(newer, "fp32_precision", None)
    return bool(older.allow_tf32 if precision is None else precision == "tf32")
