"""Tells from a call's arguments whether it makes the host wait, and what it moves."""

from collections.abc import Callable
from typing import Any

import torch

# What a call does: its kind, the device's type, its direction, and the tensor that it moves.
Effect = tuple[str, str, str | None, Any]
Classifier = Callable[[tuple[Any, ...], dict[str, Any]], Effect | None]

MAX_READ_BYTES = 64  # Downloading a few numbers costs only the wait.
READ_FROM_CUDA: Effect = "host_sync", "cuda", "to_host", None
_NOT_DEVICES = ("cpu", "meta")
_PLAIN = (torch.Tensor, torch.nn.Parameter)


def _device_type(tensor: Any) -> str:
    """Empty for a subclass: it may be fake, and would see our questions."""
    if type(tensor) not in _PLAIN:
        return ""
    return "cuda" if tensor.is_cuda else "cpu" if tensor.is_cpu else str(tensor.device.type)


def _transfer(source: Any, target: str, non_blocking: bool) -> Effect | None:
    here = _device_type(source)
    if non_blocking or not here or not target or "meta" in (here, target) or not source.numel():
        return None
    if (here == "cpu") == (target == "cpu"):
        return None
    if here == "cpu":
        return "device_copy", target, "to_device", source
    is_read = source.numel() * source.element_size() <= MAX_READ_BYTES
    return "host_sync" if is_read else "device_copy", here, "to_host", source


def of_scalar_read(args: Any, kwargs: Any) -> Effect | None:
    device = _device_type(args[0])
    return ("host_sync", device, "to_host", None) if device and device not in _NOT_DEVICES else None


def of_download(args: Any, kwargs: Any) -> Effect | None:
    return _transfer(args[0], "cpu", False)


def of_forced_download(args: Any, kwargs: Any) -> Effect | None:
    return of_download(args, kwargs) if kwargs.get("force") else None


def of_upload(args: Any, kwargs: Any) -> Effect | None:
    return _transfer(args[0], "cuda", kwargs.get("non_blocking", len(args) > 2 and args[2]))


def of_move(args: Any, kwargs: Any) -> Effect | None:
    target = kwargs.get("device", args[1] if len(args) > 1 else None)
    if isinstance(target, torch.Tensor):
        kind = _device_type(target)
    elif isinstance(target, torch.device | str | int):
        kind = torch.device(target).type
    else:
        return None
    flags = [value for value in args[2:] if isinstance(value, bool)]
    return _transfer(args[0], kind, kwargs.get("non_blocking", bool(flags) and flags[0]))


def of_copy(args: Any, kwargs: Any) -> Effect | None:
    non_blocking = kwargs.get("non_blocking", len(args) > 2 and args[2])
    return _transfer(args[1], _device_type(args[0]), non_blocking)


def of_wait(args: Any, kwargs: Any) -> Effect:
    return "host_sync", "", None, None


def of_empty_cache(args: Any, kwargs: Any) -> Effect:
    return "allocator", "", None, None
