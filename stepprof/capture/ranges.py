"""NVTX ranges for steps and phases. Nothing is loaded unless a tool is attached."""

import os
from typing import Any

DOMAIN = "stepprof"


class Ranges:
    def __init__(self, domain: Any) -> None:
        self._domain = domain
        self._open: list[str] = []  # under the step's range
        self._held: list[str] = []
        self._step: int | None = None

    def step(self, index: int) -> None:
        if index == self._step:
            return
        inner = self._open + self._held  # a phase may span the boundary
        self.close()
        self._held = []
        self._step = index
        self._domain.push_range(self._domain.get_event_attributes(message=f"step {index}"))
        for name in inner:
            self.push(name)

    def end_step(self) -> None:
        """End the step's range early. The next step's takes up the phases that are open."""
        self._held = self._open + self._held
        self.close()

    def push(self, name: str) -> None:
        self._domain.push_range(self._domain.get_event_attributes(message=name))
        self._open.append(name)

    def pop(self) -> None:
        if self._open:
            self._open.pop()
            self._domain.pop_range()

    def close(self) -> None:
        while self._open:
            self.pop()
        if self._step is not None:
            self._step = None
            self._domain.pop_range()


def attached_ranges() -> Ranges | None:
    if not os.environ.get("NVTX_INJECTION64_PATH"):
        return None
    try:
        import nvtx
    except ImportError:
        return None
    return Ranges(nvtx.get_domain(DOMAIN)) if nvtx.enabled() else None
