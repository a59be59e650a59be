"""Collections are timed, and those that the program calls are told from automatic ones."""

import gc
import sys
import time
from unittest.mock import Mock

import pytest

from stepprof.capture.core.stacks.sites import Sites
from stepprof.capture.instruments.collector_clock import CollectorClock


def make_garbage():
    return [dict(zip("abc", ([n], n, n), strict=True)) for n in range(300_000)]


@pytest.fixture
def kinds_of(monkeypatch):
    monkeypatch.setattr("stepprof.capture.instruments.collector_clock.EVENT_S", 0.0)

    def run(work):
        journal = Mock(before_flush=[])
        clock, began = CollectorClock(Mock(journal=journal)), time.perf_counter()
        clock.start()
        try:
            frame = work()
        finally:
            clock.stop()
        thread = next(iter(clock._stamps))[3]
        clock.note_sample(Sites().at(frame), thread, began, time.perf_counter())
        journal.before_flush[0](time.perf_counter())
        seconds = sum(each.args[2] for each in journal.row.call_args_list)
        assert 0 < seconds < time.perf_counter() - began
        return [each.args[4] for each in journal.event.call_args_list]

    return run


def test_automatic_collections_are_not_taken_for_calls(kinds_of):
    def work():
        history = [make_garbage() for _ in range(2)]
        return history and sys._getframe()

    kinds = kinds_of(work)
    assert len(kinds) > 10 and "called" not in kinds


def test_a_call_is_one_even_when_a_full_collection_is_due_anyway(kinds_of):
    def work():
        for _ in range(gc.get_threshold()[2] + 1):
            gc.collect(1)
        gc.collect()
        return sys._getframe()

    assert kinds_of(work)[-1] == "called"
