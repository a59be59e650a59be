"""Events, allocator counters and clocks of the accelerator in use."""

import math
from typing import Any

import torch

from stepprof.capture.journal import Journal
from stepprof.capture.ownership import is_interruption
from stepprof.capture.pytorch.device_choice import allocator_statistics

_COUNTERS = ("num_device_alloc", "num_device_free", "num_alloc_retries")
_LEVELS = ("reserved_bytes", "allocated_bytes")
# NVML has renamed this call. The first is the new name.
_REASON_CALLS = (
    "nvmlDeviceGetCurrentClocksEventReasons",
    "nvmlDeviceGetCurrentClocksThrottleReasons",
)


class TorchDevice:
    """Any accelerator whose module, like `torch.xpu`, follows `torch.cuda`."""

    has_one_queue = True

    def __init__(self, kind: str, index: int, journal: Journal) -> None:
        self.kind, self.index = kind, index
        self._journal = journal
        self._module: Any = getattr(torch, kind)
        get_name = getattr(self._module, "get_device_name", None)
        self.name: str = get_name(index) if get_name is not None else kind
        self._has_statistics = True
        self._has_clocks = True
        self._has_events = kind != "mps"
        if not self._has_events:
            journal.skip("device time", "on MPS, reading an event's time waits for the device")
        self._capturing = False
        self._current: tuple[object, Any] = None, None  # a stream's identity, and the stream
        self._nvml: Any = None
        self._reason_calls = list(_REASON_CALLS)

    def record(self, spare: Any) -> Any:
        if not self._has_events:
            return None
        try:
            stream = self._stream()
            if self._capturing:
                return None
            event = spare if spare is not None else self._new_event()
            event.record(stream)
        except (RuntimeError, AttributeError, TypeError) as error:
            if is_interruption(error):
                raise
            self._has_events = False
            self._journal.skip("device time", f"{self.kind} has no timing events ({error})")
            return None
        return event

    def can_query(self) -> bool:
        if self._has_events:
            self._stream()
        return self._has_events and not self._capturing

    def is_followed(self, stream: Any) -> bool:
        if self.kind != "cuda" or self._current[1] is None:
            return self.kind != "cuda"
        if stream is None:
            return bool(torch._C._cuda_getCurrentStream(self.index) == self._current[0])
        return bool(stream == self._current[1])

    def allocator_counters(self) -> tuple[float, ...] | None:
        if not self._has_statistics:
            return None
        stats = allocator_statistics(self._module, self.index)
        if not stats:
            self._has_statistics = False
            self._journal.skip("allocator", f"the {self.kind} allocator in use keeps no statistics")
            return None
        levels = [stats[name]["all"]["current"] if name in stats else math.nan for name in _LEVELS]
        return (*(stats.get(name, math.nan) for name in _COUNTERS), *levels)

    def clocks(self) -> tuple[float, float] | None:
        if not self._has_clocks:
            return None
        try:
            import pynvml

            if self._nvml is None:
                self._nvml = self._module._get_pynvml_handler(self.index)
            return pynvml.nvmlDeviceGetClockInfo(self._nvml, pynvml.NVML_CLOCK_SM), self._reasons(
                pynvml
            )
        except Exception:  # not installed, not NVIDIA, or no driver
            self._has_clocks = False
            self._journal.skip("clocks and throttling", "needs nvidia-ml-py and an NVIDIA driver")
            return None

    def set_capture(self, on: bool) -> None:
        if self.kind == "cuda":
            (self._module.profiler.start if on else self._module.profiler.stop)()

    def synchronize(self) -> None:
        if self.can_query() or not self._has_events:
            self._module.synchronize(*([] if self.kind == "mps" else [self.index]))

    def _reasons(self, pynvml: Any) -> Any:
        """The bindings may lack the new call, or have it while the driver does not."""
        try:
            return getattr(pynvml, self._reason_calls[0])(self._nvml)
        except (AttributeError, pynvml.NVMLError):
            if len(self._reason_calls) == 1:
                raise
        del self._reason_calls[0]
        return self._reasons(pynvml)

    def _stream(self) -> Any:
        if self.kind != "cuda":
            return torch.accelerator.current_stream(self.index)
        # Making a Stream costs several times as much as recording an event on it.
        identity = torch._C._cuda_getCurrentStream(self.index)
        if identity != self._current[0]:
            self._current = identity, torch.cuda.current_stream(self.index)
        # The default stream is never captured, and asking could start a context elsewhere.
        self._capturing = identity[0] != 0 and torch.cuda.is_current_stream_capturing()
        return self._current[1]

    def _new_event(self) -> Any:
        if self.kind == "cuda":
            return torch.cuda.Event(enable_timing=True)  # type: ignore[no-untyped-call]
        return torch.Event(f"{self.kind}:{self.index}", enable_timing=True)
