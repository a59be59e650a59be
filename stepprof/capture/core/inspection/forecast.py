"""Predicts the next stall while the program runs, so that it can be traced."""

from collections import deque

ALIKE_RATIO = 3.0
REMEMBERED_STALLS = 32


class Forecast:
    """The last two stalls of a like length set the beat, which shorter hiccups cannot move."""

    def __init__(self) -> None:
        self._stalls: deque[tuple[int, float]] = deque(maxlen=REMEMBERED_STALLS)
        self.due = -1  # The index of the step in which the next stall is expected.
        self.gap = 0
        self.seconds = 0.0

    def add(self, index: int, seconds: float) -> None:
        alike = [at for at, s in self._stalls if 1 / ALIKE_RATIO < s / seconds < ALIKE_RATIO]
        self._stalls.append((index, seconds))
        if alike and not (index <= self.due and seconds * ALIKE_RATIO < self.seconds):
            self.gap, self.seconds = index - alike[-1], seconds
            self.due = index + self.gap if self.gap > 1 else -1
