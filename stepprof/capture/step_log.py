"""The running step's sums, and the record of the steps before it."""

from collections import deque
from itertools import islice, pairwise

from stepprof.capture.journal import Journal
from stepprof.recording.writer import Writer

# Positions in `StepLog.sums`. The first five are the phases; all but OTHER are `steps` columns.
DATA, FORWARD, BACKWARD, OPTIMIZER, OTHER = range(5)
GC, EVALUATION, EVALUATION_CALLS, LOADER_START = range(5, 9)
INPUT_SIZE, NEW_SHAPES, COLLECTIVE, OWN, COLUMNS = range(9, 14)
PHASE_NAMES = ("data", "forward", "backward", "optimizer")
RECENT_STEPS = 15


class StepLog:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self.start: float | None = None  # of the running step
        self.index = -1
        self.offset = 0  # from the index to a trainer's own number
        self.sums = [0.0] * COLUMNS
        self.user_sums: dict[int, float] = {}
        self.corrections = 0
        self.provisional = False  # the first optimizer update will join the latest steps
        self._starts: deque[float] = deque(maxlen=4096)

    @property
    def number(self) -> int:
        return self.index + self.offset

    def cut(self, at: float, later_gc_s: float = 0.0) -> None:
        """End the running step and start the next, which takes the collections made since `at`."""
        ended, self.sums = self.sums, [0.0] * COLUMNS
        if later_gc_s:
            ended[GC] -= later_gc_s
            self.sums[GC] = later_gc_s
        if self.start is not None:
            self.write(self._journal.writer, at, ended, self.user_sums)
        self.user_sums = {}
        self.start = at
        self.index += 1
        self._starts.append(at)

    def write(self, writer: Writer, end: float, sums: list[float], user: dict[int, float]) -> None:
        assert self.start is not None
        writer.step(self.start, end - self.start, *sums[:OTHER], *sums[GC:])
        for number, seconds in user.items() if user else ():
            writer.row("phases", self.start, number, seconds)

    def typical(self) -> float:
        # The sampler calls this while steps are added. A copy is made without a thread switch.
        starts = list(islice(reversed(self._starts.copy()), RECENT_STEPS + 1))
        recent = sorted(later - earlier for later, earlier in pairwise(starts))
        return recent[len(recent) // 2] if recent else 0.0

    def first_start(self) -> float:
        return self._starts[0]

    def step_start_at(self, time: float) -> float:
        first = self._starts[0] if self._starts else time
        return next((start for start in reversed(self._starts) if start <= time), first)

    def drop_before(self, time: float) -> None:
        """What came before `time` turned out not to be steps."""
        kept = [start for start in self._starts if start >= time]
        if len(kept) != self.index + 1:
            self._correct(kept, len(kept) - 1, "drop", time)

    def join(self, since: float, until: float) -> None:
        """The steps that started between the two times are part of the one before them."""
        removed = []
        while len(self._starts) > 1 and self._starts[-1] > since:
            removed.append(self._starts.pop())
        later = [start for start in reversed(removed) if start >= until]
        self._starts += later
        if len(later) != len(removed):
            self._correct(None, self.index - len(removed) + len(later), "join", since, until)

    def _correct(self, starts: list[float] | None, index: int, kind: str, *times: float) -> None:
        if starts is not None:
            self._starts = deque(starts, self._starts.maxlen)
        self.index = index
        self.corrections += 1
        self._journal.writer.note(kind, *times)
