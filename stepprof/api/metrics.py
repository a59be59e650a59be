"""Step times, phases and stalls on their way to a trainer's loggers."""

import re
from collections import deque
from collections.abc import Callable

from stepprof.api.stalls import Listeners, OnStall, Stall
from stepprof.capture.patching.ownership import is_interruption
from stepprof.stderr import say

MAX_WAITING = 10_000
Write = Callable[[dict[str, float], int], object]  # It is given the values and their step.


class Metrics:
    """They arrive on another thread, and wait here because loggers are not safe to share."""

    def __init__(self, on_stall: OnStall | None) -> None:
        self._on_stall = on_stall
        self._waiting: deque[tuple[int, dict[str, float]]] = deque(maxlen=MAX_WAITING)
        self._has_warned = False
        self._stalled_step: int | None = None
        self._stalled_s: dict[str, float] = {}

    def listeners(self, every: int) -> Listeners:
        return Listeners(self._add_stall, self._add_means, every)

    def write_to(self, loggers: list[Write]) -> None:
        for _ in range(len(self._waiting)):
            step, values = self._waiting.popleft()
            for write in loggers:
                try:
                    write(dict(values), step)
                except Exception as error:
                    if is_interruption(error):
                        raise
                    if not self._has_warned:
                        self._has_warned = True
                        say(f"stepprof: a logger failed, training goes on ({error!r})")

    def _add_stall(self, stall: Stall) -> None:
        # Two lines may stall one step for one cause, and a dashboard keeps a step's last value.
        if stall.step != self._stalled_step:
            self._stalled_step, self._stalled_s = stall.step, {}
        key = f"stepprof/stall_s/{stall.cause}"
        self._stalled_s[key] = self._stalled_s.get(key, 0.0) + stall.seconds
        self._waiting.append((stall.step, {key: self._stalled_s[key]}))
        if self._on_stall is not None:
            self._on_stall(stall)

    def _add_means(self, step: int, seconds: float, phases: dict[str, float]) -> None:
        values = {"stepprof/step_s": seconds}
        for name, phase_s in phases.items():
            key = "stepprof/phase_s/" + re.sub(r"[^\w\- ]", "_", name)  # MLflow allows no others.
            values[key] = values.get(key, 0.0) + phase_s
        self._waiting.append((step, values))
