"""Kernel time, from the framework's own profiler."""

from typing import Any

import numpy as np

from stepprof.bench.worker.op import Op

NO_KERNEL = "the op runs no kernel"
# PyTorch ops that compute nothing, though their schemas do not call them views.
_BOOKKEEPING = ("aten::empty", "aten::_unsafe_view", "aten::resize_", "aten::as_strided_")


def time_kernels(op: Op, calls: int) -> list[float] | str:
    """Each call's seconds in kernels, or the reason why that cannot be measured."""
    backend = op.backend
    if backend.is_oneflow and not op.fw.cuda.is_available():
        return "OneFlow's profiler needs an NVIDIA driver"  # it would abort the process
    kinds = op.fw.profiler.ProfilerActivity
    backend.time_calls(op.call, 1)
    with op.fw.profiler.profile(
        activities=[kinds.CPU, kinds.CUDA] if backend.on_gpu else [kinds.CPU]
    ) as profile:
        backend.time_calls(op.call, calls)
    read = _oneflow_events if backend.is_oneflow else _torch_events
    on_host, on_gpu = read(op.fw, profile.events())
    microseconds = on_gpu if backend.on_gpu else on_host
    if not any(microseconds):
        return (
            "the profiler saw no work on the device (is CUPTI missing?)" if on_host else NO_KERNEL
        )
    if len(microseconds) % calls:  # the calls differ, so only their mean is known
        return [sum(microseconds) / calls / 1e6]
    return [float(total) / 1e6 for total in np.reshape(microseconds, (calls, -1)).sum(axis=1)]


def _torch_events(torch: Any, events: Any) -> tuple[list[float], list[float]]:
    """The microseconds of each piece of work on the host and on the GPU, in order."""
    events = sorted(events, key=lambda event: event.time_range.start)
    computing = {name for name in {event.name for event in events} if _computes(torch, name)}
    on_gpu = [event for event in events if event.device_type.name == "CUDA"]
    return (
        [event.self_cpu_time_total for event in events if event.name in computing],
        [event.time_range.elapsed_us() for event in on_gpu],
    )


def _computes(torch: Any, name: str) -> bool:
    space, _, short = name.partition("::")
    if not short.isidentifier() or name.startswith(_BOOKKEEPING):
        return False
    packet = getattr(getattr(torch.ops, space), short, None) if space.isidentifier() else None
    if packet is None:
        return False
    return not any(getattr(packet, overload).is_view for overload in packet.overloads())


def _oneflow_events(oneflow: Any, events: Any) -> tuple[list[float], list[float]]:
    kernels = [event for event in events if isinstance(event, oneflow.profiler.events.KernelEvent)]
    return (
        [kernel.cpu_time_total for kernel in kernels],
        [kernel.cuda_time_total or 0.0 for kernel in kernels],
    )
