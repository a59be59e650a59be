"""Where a stall between two steps' hooks goes, on a fake clock."""

import sys
from types import SimpleNamespace

import pytest

from stepprof.capture.sites import Sites
from stepprof.capture.step_edges import StepEdges


@pytest.mark.parametrize(
    ("samples", "start"),
    [
        ([(1.99, False)], 1.0),
        ([(1.99, True)], 2.0),
        ([(1.01, False), (1.99, True)], 1.0),
    ],
    ids=["seen at the top", "seen there only once the GIL was free", "seen there before too"],
)
def test_a_stall_moves_to_the_next_step_only_if_it_was_at_the_top(samples, start):
    sites = Sites()
    for _ in range(1):
        top = sites.at(sys._getframe())
        update = sites.at(sys._getframe())
    edges = StepEdges(SimpleNamespace(start=0.9))
    edges.last_call_end = 1.0
    for time, stale in samples:
        edges.note_sample(top, update, time, stale)
    assert edges.start_of_step(2.0) == start
