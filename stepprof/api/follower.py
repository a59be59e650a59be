"""The process that diagnoses a recording as it grows, for the program that is writing it."""

import json
import os
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from stepprof.analysis.analyze import analyze_recording
from stepprof.api.stalls import ANSWER_MARK
from stepprof.recording.following import Process
from stepprof.recording.model import Recording, Timeline

EARLIER_STEPS = 256  # New steps are judged together with so many before them.
MIN_PAUSE_S, MAX_PAUSE_S = 0.6, 5.0  # The sampler writes twice a second.
ANALYSIS_SHARE = 0.05  # Of one core.
NICENESS = 10


def serve() -> None:
    if hasattr(os, "nice"):
        os.nice(NICENESS)
    news = None
    for line in sys.stdin:
        path, since, every, is_last = json.loads(line)
        began = time.process_time()
        news = news or News(Path(path), since, every)
        found = list(news.look(is_last))
        pause_s = np.clip((time.process_time() - began) / ANALYSIS_SHARE, MIN_PAUSE_S, MAX_PAUSE_S)
        print(ANSWER_MARK, json.dumps([pause_s, found]), flush=True)


class News:
    """Steps before the time `since` are left out. Means are given for `every` steps, unless 0."""

    def __init__(self, path: Path, since: float, every: int) -> None:
        self._process = Process(path, sys.maxsize)
        self._since = self._averaged_until = since
        self._every = every
        self._seen_until = self._judged_until = -np.inf
        self._told_s: dict[int, dict[str, float]] = {}  # By step, and then by cause.

    def look(self, is_last: bool) -> Iterator[list[Any]]:
        """A step is ripe at the look after its first, when its samples have been written too."""
        self._process.update()
        timeline = self._process.timeline
        if not len(timeline):
            return
        ripe_until = timeline.start_s[-1] if is_last else self._seen_until
        self._seen_until = timeline.start_s[-1]
        first = int(np.searchsorted(timeline.start_s, self._since))
        ripe = int(np.searchsorted(timeline.start_s, ripe_until, "right"))
        if ripe_until > self._judged_until or is_last:
            self._judged_until = ripe_until
            yield from self._stalls(timeline, range(first, ripe))
        if self._every:
            yield from self._means(timeline, ripe, is_last)
        self._process.keep_latest(len(timeline) - ripe + max(EARLIER_STEPS, self._every))

    def _stalls(self, timeline: Timeline, rows: range) -> list[list[Any]]:
        """A short stall shows only once it has a rhythm, so earlier steps are looked at again."""
        report = analyze_recording(Recording([timeline]))
        ripe, known = set(timeline.numbers[rows].tolist()), set(timeline.numbers.tolist())
        self._told_s = {step: told for step, told in self._told_s.items() if step in known}
        parts: dict[int, list[list[Any]]] = defaultdict(list)
        for finding in report.findings:
            for step in ripe & finding.stalled_s.keys():
                if (seconds := finding.stalled_s[step]) > 0:
                    parts[step].append(["stall", step, seconds, finding.cause, finding.site])
        return [stall for step in sorted(parts) for stall in self._untold(step, parts[step])]

    def _untold(self, step: int, parts: list[list[Any]]) -> Iterator[list[Any]]:
        """A later look may find a second cause in a step, or give a told stall another name."""
        told = self._told_s.setdefault(step, {})
        new = [part for part in parts if part[3] not in told]
        left_s = sum(part[2] for part in parts) - sum(told.values())
        for part in sorted(new, key=lambda part: -part[2]):
            seconds, cause = part[2:4]
            if left_s > seconds / 2:
                left_s -= seconds
                told[cause] = told.get(cause, 0) + seconds
                yield part

    def _means(self, timeline: Timeline, ripe: int, is_last: bool) -> Iterator[list[Any]]:
        # A step's start may still move a little, so its middle says whether it has been counted.
        middles = timeline.start_s + timeline.duration_s / 2
        for first in range(np.searchsorted(middles, self._averaged_until), ripe, self._every):
            end = min(first + self._every, ripe)
            if end - first == self._every or is_last:
                self._averaged_until = timeline.start_s[end - 1] + timeline.duration_s[end - 1]
                phases = {name: each[first:end].mean() for name, each in timeline.phases.items()}
                seconds = timeline.duration_s[first:end].mean()
                yield ["means", int(timeline.numbers[end - 1]), seconds, phases]
