"""Builds the spans of an imaginary program, on a clock that the test controls."""

import numpy as np

from stepprof.steps import calls
from stepprof.steps.calls import Call, Place
from stepprof.steps.spans import Sightings, Spans


class Script:
    """All its lines are in one function. `loops` are the first lines of those around a call."""

    def __init__(self):
        self.now, self.rows, self.known, self.seen = 1.0, [], {}, []

    def call(self, kind, line, loops=(), owner=0, role=0, seconds=0.001, value=0.0, name=""):
        number = self.known.setdefault((kind, line, loops, owner, role, name), len(self.known))
        self.rows.append((number, self.now, self.now + seconds, value))
        self.now += seconds

    def train(self, line=10, loops=(9,), optimizer=1, updates=True):
        self.call(calls.FORWARD, line, loops, owner=100 + optimizer)
        self.call(calls.BACKWARD, line + 1, loops, role=calls.ACCUMULATES)
        if updates:
            self.call(calls.UPDATE, line + 2, loops, owner=optimizer)

    def wait(self, seconds, line=None, loops=(9,), is_stale=False):
        self.now += seconds
        if line is not None:
            self.seen.append((self.now - 1e-4, place(line, loops), is_stale))

    def spans(self, is_finished=True):
        known = [
            Call(kind, place(line, loops), owner, role, names=[name])
            for kind, line, loops, owner, role, name in self.known
        ]
        number, start, end, value = map(np.array, zip(*self.rows, strict=True))
        times, places, stale = zip(*self.seen, strict=True) if self.seen else ((), (), ())
        seen = Sightings(np.array(times, float), places, np.array(stale, bool))
        return Spans(known, number, start, end, value, seen, self.now if is_finished else None)


def place(line, loops):
    return Place((1, line), loops, [0] * len(loops), loops)
