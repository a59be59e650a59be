"""Chooses a few steps to cut into pieces at their phase edges, syncs and collectives.

A report replays them. Each piece begins with an event, so only a traced step has more to tell.
"""

import random
from dataclasses import dataclass, field
from time import perf_counter

from stepprof.capture.core.journal import Journal

FIRST_STEP = 3
EARLY_COUNT, EARLY_PIECES, MIN_EARLY_COUNT = 16, 2000, 5
EARLY_SHARE = 0.25  # Of the steps that are too short to sketch each one unnoticed.
SHORT_STEP_S = 0.02
GAP_OF_AGE, MIN_GAP_S = 0.1, 1.0
MAX_PIECES = 4096


@dataclass(slots=True)
class Piece:
    time: float
    launches: int = 0
    added_s: float = 0.0  # What tracing cost, and the time in hidden syncs.
    hidden_syncs: list[list[int]] = field(default_factory=list)


class Sketch:
    def __init__(self, is_traced: bool, began: float) -> None:
        self.is_traced, self.pieces = is_traced, [Piece(began)]
        self._tracing_s = 0.0

    def add_piece(self, time: float) -> None:
        self.pieces.append(Piece(time))

    def add_op(self, launches: int, tracing_s: float) -> None:
        """`tracing_s` is all that tracing has cost in this step so far."""
        piece = self.pieces[-1]
        piece.launches += launches
        piece.added_s += tracing_s - self._tracing_s
        self._tracing_s = tracing_s

    def add_hidden_sync(self, stack: int, seconds: float) -> None:
        piece = self.pieces[-1]
        piece.added_s += seconds
        host_s = max(perf_counter() - piece.time - piece.added_s, 0)
        piece.hidden_syncs.append([stack, piece.launches, _microseconds(host_s)])


class Sketches:
    """Several come early, since a run may be short. Later ones come ever more seldom."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._chance = random.Random(1).random
        self._began = perf_counter()
        self._count = self._pieces = 0
        self.next_time = 0.0

    def is_due(self, step: int, last_step_s: float) -> bool:
        return step >= FIRST_STEP and (last_step_s > SHORT_STEP_S or self._chance() < EARLY_SHARE)

    def end(self, sketch: Sketch, end: float | None) -> None:
        """`end` is the time of the next step's first event, or None if the sketch is not whole."""
        now, pieces = perf_counter(), sketch.pieces
        self._count += 1
        self._pieces += len(pieces)
        is_early = self._count < EARLY_COUNT and self._pieces < EARLY_PIECES
        if not is_early and self._count >= MIN_EARLY_COUNT:
            self.next_time = now + max(GAP_OF_AGE * (now - self._began), MIN_GAP_S)
        if end is not None:
            traced = pieces if sketch.is_traced else []
            ops = [
                [each.launches, _microseconds(each.added_s), each.hidden_syncs] for each in traced
            ]
            self._journal.note("sketched_step", pieces[0].time, end, len(pieces), ops)


def _microseconds(seconds: float) -> int:
    return round(seconds * 1e6)
