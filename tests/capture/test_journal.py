"""The training thread writes the steps that a kill would miss, beside the sampler's flushes."""

import contextlib
import os
import sys
import threading

import pytest

from stepprof.capture import journal as journals
from stepprof.recording import writer
from tests.recording.writing import FakeRun


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "SLOW_WRITE_S", 60)
    return FakeRun(tmp_path)


def is_written_at_once(journal, run):
    size = run.path.stat().st_size
    run.writer.note("end")
    journal.write_at_once()
    return run.path.stat().st_size > size


@contextlib.contextmanager
def flush_held_up(journal, place, seconds):
    """Another thread's flush stands in its pause or its write, for `seconds` or until the end."""
    has_begun, may_end = threading.Event(), threading.Event()

    def hold(here):
        if here == place:
            has_begun.set()
            may_end.wait(seconds)

    def make(call, *arguments):
        hold(call)
        return call(*arguments)

    journal.note_later(iter([["end"]]))
    sampler = threading.Thread(target=journal.flush, args=(lambda: hold("pause"), make))
    sampler.start()
    try:
        assert has_begun.wait(30)
        yield
    finally:
        may_end.set()
        sampler.join()


def test_a_flush_that_pauses_holds_no_step_back(run, monkeypatch):
    monkeypatch.setattr(journals, "LONGEST_HOLD_S", -1)
    journal = journals.Journal(run.writer)
    with flush_held_up(journal, "pause", 30):
        assert is_written_at_once(journal, run)


def test_a_write_that_the_sampler_has_begun_is_waited_for(run, monkeypatch):
    monkeypatch.setattr(journals, "LONGEST_WAIT_S", 30)
    journal = journals.Journal(run.writer)
    with flush_held_up(journal, os.write, 0.2):
        run.writer.row("frozen", 1.0, 1.0)
        journal.write_at_once()
        assert not run.writer.queue_of("frozen")


def test_training_stops_waiting_for_a_write_that_hangs(run):
    journal = journals.Journal(run.writer)
    with flush_held_up(journal, os.write, 30):
        for _ in range(writer.SLOW_WRITES_TOLERATED):
            assert run.writer.is_quick and not is_written_at_once(journal, run)
        assert not run.writer.is_quick


def test_an_interruption_just_after_the_lock_was_taken_does_not_block_the_sampler(run):
    journal = journals.Journal(run.writer)

    def interrupt(frame, event, callee):
        if event == "c_return" and callee.__name__ == "acquire":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sys.setprofile(interrupt)
        journal.write_at_once()
    sampler = threading.Thread(target=journal.flush, daemon=True)
    sampler.start()
    sampler.join(30)
    assert not sampler.is_alive()


def test_a_slow_disk_is_left_to_the_sampler_until_it_has_recovered(run, monkeypatch):
    monkeypatch.setattr(writer, "SLOW_WRITE_S", -1)
    journal = journals.Journal(run.writer)
    assert sum(is_written_at_once(journal, run) for _ in range(10)) == writer.SLOW_WRITES_TOLERATED
    monkeypatch.setattr(writer, "SLOW_WRITE_S", 60)
    monkeypatch.setattr(writer, "FORGIVEN_AFTER_S", -1)
    journal.flush()
    assert run.writer.is_quick


def test_the_sampler_s_waits_for_the_gil_do_not_make_the_disk_slow(run, monkeypatch):
    monkeypatch.setattr(writer, "SLOW_WRITE_S", -1)
    journal = journals.Journal(run.writer)
    for _ in range(10):
        run.writer.note("end")
        journal.flush(make=lambda call, *arguments: call(*arguments))
    assert is_written_at_once(journal, run)
