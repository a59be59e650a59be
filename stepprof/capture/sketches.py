"""Cuts a few steps into pieces at their phase edges, syncs and collectives, for the replay."""

import random
from collections.abc import Iterator
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

from stepprof.capture.journal import Journal

FIRST_STEP = 3
EARLY_COUNT, EARLY_PIECES, MIN_EARLY_COUNT = 16, 2000, 5
EARLY_SHARE = 0.25  # Of the steps that are too short to sketch each one unnoticed.
SHORT_STEP_S = 0.02
GAP_OF_AGE, MIN_GAP_S = 0.1, 1.0
MAX_PIECES = 4096


@dataclass(slots=True)
class Piece:
    phase: int
    time: float
    site: int = 0  # Of the timed call that it starts with.
    is_collective: bool = False
    call_s: float = 0.0
    lag_s: float | None = None
    span_s: float = 0.0
    busy_s: float = 0.0
    # Only a traced step has the rest.
    launches: int = 0
    added_s: float = 0.0  # What tracing cost, and the time in hidden syncs.
    hidden_syncs: list[list[int]] = field(default_factory=list)


class Sketch:
    def __init__(self, is_traced: bool) -> None:
        self.is_traced, self.is_whole = is_traced, True
        self.pieces: list[Piece] = []
        self._tracing_s = 0.0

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

    def notes(self, end: float, end_lag_s: float) -> Iterator[list[Any]]:
        began = self.pieces[0].time
        rows = [
            [each.phase, each.site, int(each.is_collective)]
            + [_microseconds(s) for s in (each.time - began, each.call_s, each.lag_s or 0)]
            + [_microseconds(each.span_s), _microseconds(each.busy_s)]
            + [each.launches, _microseconds(each.added_s), each.hidden_syncs] * self.is_traced
            for each in self.pieces
        ]
        yield ["sketch", began, end, end_lag_s, rows]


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

    def count(self, sketch: Sketch, now: float) -> None:
        self._count += 1
        self._pieces += len(sketch.pieces)
        is_early = self._count < EARLY_COUNT and self._pieces < EARLY_PIECES
        if not is_early and self._count >= MIN_EARLY_COUNT:
            self.next_time = now + max(GAP_OF_AGE * (now - self._began), MIN_GAP_S)

    def write(self, sketch: Sketch, end: float, end_lag_s: float) -> None:
        if sketch.is_whole:
            self._journal.note_later(sketch.notes, end, end_lag_s)


def _microseconds(seconds: float) -> int:
    return round(seconds * 1e6)
