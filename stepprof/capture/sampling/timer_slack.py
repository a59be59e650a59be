"""Bounds the CPU time that the sampler spends waiting for long calls that hold the GIL.

While it waits with a short switch interval it wakes once in each period of its timer slack, which
takes about a fifth of a core. A longer slack is cheaper, but delays every sample by as much. So the
slack grows only in a program that spends much of its time in such calls.
"""

import contextlib
import math

with contextlib.suppress(ImportError):  # where it is missing, the sampler never waits in this way
    import ctypes

LONG_WAIT_S = 0.01
MEMORY_S = 2.0
SLACK_NS = 20_000  # with Linux's default of 50 µs, a line of 1 ms loses too many samples
MAX_MULTIPLE = 25  # when all of the time goes in long waits
_PR_SET_TIMERSLACK = 29


class TimerSlack:
    """Used on the sampler's thread, whose slack alone it sets."""

    def __init__(self) -> None:
        self._waiting_share = 0.0
        self._multiple = 0

    def note_wait(self, waited_s: float, period_s: float) -> None:
        """Of the last `period_s` seconds, `waited_s` went in one wait for the GIL."""
        share = min(waited_s / period_s, 1.0) if waited_s > LONG_WAIT_S else 0.0
        self._waiting_share += (share - self._waiting_share) * -math.expm1(-period_s / MEMORY_S)
        multiple = max(round(self._waiting_share * MAX_MULTIPLE), 1)
        if multiple != self._multiple:
            self._multiple = multiple
            ctypes.PyDLL(None).prctl(_PR_SET_TIMERSLACK, ctypes.c_ulong(multiple * SLACK_NS))
