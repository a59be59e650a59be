"""The thread that writes the recording, and how long the training thread lends it."""

import os
import sys
import threading
from types import SimpleNamespace

import pytest

from stepprof.capture.core import file_thread, journal
from stepprof.recording.writer import Writer


@pytest.fixture
def disk(tmp_path, monkeypatch):
    """Its writes wait while `may_answer` is clear. Each test sets the time limits it needs."""
    for name in ("LONGEST_WAKING_S", "LONGEST_WRITE_S", "SLOW_WRITE_S"):
        monkeypatch.setattr(file_thread, name, 30)
    may_answer, errors, path = threading.Event(), [], tmp_path / "a.stepprof"
    may_answer.set()

    def make(call, *arguments):
        assert call is not os.write or may_answer.wait(30)
        return call(*arguments)

    notes = journal.Journal(Writer(make))
    thread = file_thread.FileThread(notes, errors.append)
    thread.start(str(path), {})
    assert thread.write_all(30)
    yield SimpleNamespace(journal=notes, thread=thread, path=path, may_answer=may_answer)
    may_answer.set()
    assert thread.close(30) and not errors


def is_written_at_once(disk):
    size = disk.path.stat().st_size
    disk.journal.writer.note("end")
    disk.thread.write_last_step()
    return disk.path.stat().st_size > size


def test_a_step_is_in_the_file_when_training_goes_on(disk):
    assert all(is_written_at_once(disk) for _ in range(20))


def test_naming_stacks_holds_no_step_back(disk, monkeypatch):
    monkeypatch.setattr(journal, "LONGEST_HOLD_S", -1)
    has_begun, may_end = threading.Event(), threading.Event()

    def endless_notes():
        while not may_end.is_set():
            has_begun.set()
            yield ["end"]

    disk.journal.note_later(endless_notes)
    disk.thread.write_soon()
    assert has_begun.wait(30)
    disk.journal.writer.row("step_counts", 1.0, 1)
    disk.thread.write_last_step()
    is_written = not disk.journal.writer.queue_of("step_counts")
    may_end.set()
    assert is_written


def test_training_does_not_wait_for_a_write_that_hangs_and_nothing_is_lost(disk, monkeypatch):
    monkeypatch.setattr(file_thread, "LONGEST_WRITE_S", 0.01)
    disk.may_answer.clear()
    assert not any(is_written_at_once(disk) for _ in range(10))
    assert not disk.thread.write_all(0.01)
    size = disk.path.stat().st_size
    disk.may_answer.set()
    assert disk.thread.write_all(30) and disk.path.stat().st_size > size


def test_a_slow_disk_is_not_waited_for_until_it_has_had_time_to_recover(disk, monkeypatch):
    monkeypatch.setattr(file_thread, "SLOW_WRITE_S", -1)
    assert all(is_written_at_once(disk) for _ in range(file_thread.SLOW_WRITES_TOLERATED))
    disk.may_answer.clear()
    assert not is_written_at_once(disk)
    disk.may_answer.set()
    assert disk.thread.write_all(30)
    monkeypatch.setattr(file_thread, "FORGIVEN_AFTER_S", -1)
    assert is_written_at_once(disk)


def test_rows_do_not_pile_up_without_end_behind_a_disk_that_hangs(disk, monkeypatch):
    monkeypatch.setattr(file_thread, "MAX_UNWRITTEN_SPANS", 3)
    for _ in range(4):
        disk.journal.writer.row("spans", 0, 0, 0, 0, 0)
    with pytest.raises(TimeoutError, match="disk does not answer"):
        disk.thread.write_soon()


@pytest.mark.parametrize("calls_before", range(8))
def test_an_interruption_anywhere_in_the_hand_over_blocks_no_later_write(disk, calls_before):
    countdown = iter(range(calls_before, -1, -1))

    def interrupt(frame, event, callee):
        if event == "c_return" and not next(countdown):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sys.setprofile(interrupt)
        disk.thread.write_last_step()
    assert is_written_at_once(disk)
