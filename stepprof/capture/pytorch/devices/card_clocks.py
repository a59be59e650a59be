"""Reads an NVIDIA card's clock, and the reasons for which it is throttled, through NVML."""

from typing import Any

from stepprof.capture.core.journal import Journal

CHECK = "clocks and throttling"
# NVML has renamed this call. The first is the new name.
_REASON_CALLS = (
    "nvmlDeviceGetCurrentClocksEventReasons",
    "nvmlDeviceGetCurrentClocksThrottleReasons",
)


class CardClocks:
    """CUDA and NVML number the cards in different orders, so only the UUID finds the right one."""

    def __init__(self, name: str, uuid: str | None, journal: Journal) -> None:
        self._uuid, self._journal = uuid, journal
        self._is_mig = "MIG" in name.split()
        self._is_skipped = False
        self._nvml: Any = None
        self._card: Any = None
        self._reason_calls = list(_REASON_CALLS)

    def read(self) -> tuple[float, float] | None:
        if self._is_skipped:
            return None
        try:
            nvml = self._nvml = self._nvml or _start_nvml()
            if self._card is None:
                self._card = self._find_card()
            return nvml.nvmlDeviceGetClockInfo(self._card, nvml.NVML_CLOCK_SM), self._reasons()
        except Exception as error:
            self._is_skipped = True
            self._journal.skip(CHECK, self._explain(error))
            return None

    def _find_card(self) -> Any:
        nvml = self._nvml
        if self._uuid is None:
            if nvml.nvmlDeviceGetCount() != 1:
                raise LookupError
            return nvml.nvmlDeviceGetHandleByIndex(0)
        try:
            return nvml.nvmlDeviceGetHandleByUUID(f"GPU-{self._uuid}".encode())
        except nvml.NVMLError:  # Under MIG, the UUID may be that of one part of the card.
            part = nvml.nvmlDeviceGetHandleByUUID(f"MIG-{self._uuid}".encode())
            self._is_mig = True
            return part

    def _reasons(self) -> Any:
        """The bindings may lack the new call, or have it while the driver does not."""
        try:
            return getattr(self._nvml, self._reason_calls[0])(self._card)
        except (AttributeError, self._nvml.NVMLError):
            if len(self._reason_calls) == 1:
                raise
        del self._reason_calls[0]
        return self._reasons()

    def _explain(self, error: Exception) -> str:
        if self._is_mig:
            return "NVML gives none for a MIG instance"
        if self._nvml is None:
            return "needs nvidia-ml-py and an NVIDIA driver"
        if self._card is not None:
            return f"NVML gives none for this card ({error})"
        if self._uuid is None:
            return "this PyTorch does not say which of the machine's cards it uses"
        return "NVML does not list the card in use"


def _start_nvml() -> Any:
    import pynvml

    pynvml.nvmlInit()
    return pynvml
