"""The times at which steps start, which a finder corrects as it learns the loop's shape."""

from bisect import bisect_left, bisect_right

from stepprof.steps.calls import Place


class Starts:
    def __init__(self) -> None:
        self.times: list[float] = []
        # For each start, the place that ended the step before, if the start may move back to it.
        self.anchors: list[Place | None] = []
        self.current: float | None = None  # The running step's start. It is None in a pause.
        self.forgotten = 0
        self.corrections = 0

    def __len__(self) -> int:
        return self.forgotten + len(self.times)

    def add(self, time: float, anchor: Place | None = None) -> None:
        self.times.append(time)
        self.anchors.append(anchor)
        self.current = time

    def start_of_step_at(self, time: float) -> float:
        return self.times[max(bisect_right(self.times, time) - 1, 0)] if self.times else time

    def drop_before(self, time: float) -> None:
        """What came before `time` turned out not to be steps."""
        self.corrections += self.forgotten > 0
        self.forgotten = 0
        self._remove(0, bisect_left(self.times, time))

    def drop_last(self) -> None:
        self._remove(len(self.times) - 1, len(self.times))

    def join(self, since: float, until: float = float("inf")) -> None:
        """The steps that started between the two times are part of the one before them."""
        self._remove(max(bisect_right(self.times, since), 1), bisect_left(self.times, until))

    def forget_all_but(self, count: int) -> None:
        """Capture needs only the latest, and its memory must not grow with the run."""
        self.forgotten += max(len(self.times) - count, 0)
        del self.times[:-count], self.anchors[:-count]

    def _remove(self, first: int, end: int) -> None:
        if first < end:
            del self.times[first:end], self.anchors[first:end]
            self.corrections += 1
            if self.current is not None:
                self.current = self.times[-1] if self.times else None
