"""Steps as the page draws them and the headline counts them: normal, warm-up, slow or stalled."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from stepprof.analysis.findings.finding import Finding
from stepprof.analysis.ledger import Ledger, book
from stepprof.analysis.report import Report
from stepprof.analysis.run import Run, untraced_seconds
from stepprof.recording.model import Bools, Floats, Ints, Timeline

# A step's mark is one of these, or the number of its finding, from 1.
NORMAL, UNEXPLAINED, WARMUP = 0, -1, -2


class MarkedSteps:
    def __init__(self, report: Report, timeline: Timeline) -> None:
        self.report, self.timeline = report, timeline
        self._shown_run = report.run if timeline is report.timeline else None
        self.seconds = self._shown_run.duration if self._shown_run else untraced_seconds(timeline)
        # The rows at which the step numbers start again.
        self.restarts: Ints = np.flatnonzero(np.diff(timeline.numbers) <= 0) + 1

    @cached_property
    def run(self) -> Run:
        """Another rank is analysed on demand, since the page describes the steps of only a few."""
        return self._shown_run or Run(self.timeline, self.report.recording.kind == "recording")

    @cached_property
    def ledger(self) -> Ledger:
        return (self.report.ledger if self._shown_run else None) or book(self.run)

    def counter(self, name: str) -> Floats:
        return np.nan_to_num(self.timeline.counters.get(name, np.zeros(len(self.timeline))))

    @cached_property
    def positions(self) -> Ints:
        """The steps' places on the axis: their numbers, which here count on across a restart."""
        numbers = self.timeline.numbers
        if not len(self.restarts):
            return numbers
        gaps = np.diff(numbers)
        usual = int(np.median(gaps[gaps > 0])) if (gaps > 0).any() else 1
        return np.cumsum(np.concatenate([numbers[:1], np.where(gaps > 0, gaps, usual)]))

    @cached_property
    def _is_detected(self) -> Bools:
        return np.isin(np.arange(len(self.timeline)), self.run.detection.slow)

    def find_rows(self, numbers: Sequence[int], likely: Bools | None = None) -> Ints:
        """The rows of the steps with these numbers, which are given in the order that they ran.

        After a restart several rows may have one number. A row in `likely` is then preferred (by
        default a slow one), and after that the first one that follows the previous row found.
        """
        known = self.timeline.numbers
        if not len(self.restarts):
            return np.flatnonzero(np.isin(known, numbers))
        likely = self._is_detected if likely is None else likely
        order, rows = np.argsort(known, kind="stable"), [-1]
        starts, ends = (np.searchsorted(known[order], numbers, side) for side in ("left", "right"))
        for start, end in zip(starts[starts < ends], ends[starts < ends], strict=True):
            sharing = order[start:end]
            rows.append(sharing[np.argmax(2 * likely[sharing] + (sharing > rows[-1]))])
        return np.unique(np.array(rows[1:], np.int64))

    @cached_property
    def marks(self) -> Ints:
        """A step that is in several findings has the mark of the first."""
        marks = np.where(self._is_detected, UNEXPLAINED, NORMAL)
        marks[self.run.detection.warmup & ~self._is_detected] = WARMUP
        for number, finding in enumerate(self.report.findings, 1):
            if not finding.is_spike:
                continue
            rows = self.find_rows(finding.steps, marks == UNEXPLAINED)
            if finding.rank not in (None, self.timeline.rank):
                # This rank may meet the late one only in its next step, and wait there.
                after = np.minimum(rows + 1, len(marks) - 1)
                rows = np.where(~self._is_detected[rows] & self._is_detected[after], after, rows)
            marks[rows[marks[rows] <= NORMAL]] = number
        return marks

    @cached_property
    def slow(self) -> Bools:
        slow: Bools = (self.marks != NORMAL) & (self.marks != WARMUP)
        return slow

    @cached_property
    def normal(self) -> Bools:
        """A rank's own normal steps, without those in which it waited for another's stall."""
        normal: Bools = self.run.normal & ~self.slow
        return normal if normal.any() else self.run.normal


class MarkedRanks:
    """The steps of every timeline that has some."""

    def __init__(self, report: Report) -> None:
        everyone = [MarkedSteps(report, timeline) for timeline in report.recording.timelines]
        self.shown = everyone[report.shown]
        self.all = [steps for steps in everyone if len(steps.timeline)]

    def at_fault(self, finding: Finding) -> MarkedSteps:
        """The steps of the rank that the finding blames. The others' stacks only show a wait."""
        return next((each for each in self.all if each.timeline.rank == finding.rank), self.shown)

    def line_up(self, steps: MarkedSteps) -> Ints:
        """Positions on the shown rank's axis. Ranks may reach a restart at different steps."""
        ours, theirs = self.shown.restarts, steps.restarts
        if not len(ours) or len(ours) != len(theirs):
            return steps.positions
        offsets = (self.shown.positions - self.shown.timeline.numbers)[[0, *ours]]
        attempts = np.searchsorted(theirs, np.arange(len(steps.timeline)), "right")
        return np.maximum.accumulate(steps.timeline.numbers + offsets[attempts])
