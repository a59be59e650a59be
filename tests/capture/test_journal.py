"""The flush must neither hold the GIL for long nor mind a second flush."""

import sys
import threading

from stepprof.capture import journal
from stepprof.capture.sites import Sites
from stepprof.recording.records import read_contents
from tests.recording.writing import FakeRun

COUNT = 1000


def filled(folder):
    run = FakeRun(folder)
    book = journal.Journal(run.writer)
    for _ in range(COUNT):
        book.stack_number(Sites().at(sys._getframe()))
    book.note_later(["phase", number, "name"] for number in range(COUNT))
    return run, book


def test_much_to_write_is_written_in_pieces_with_pauses(tmp_path, monkeypatch):
    monkeypatch.setattr(journal, "LONGEST_HOLD_S", -1)
    run, book = filled(tmp_path)
    sizes = set()
    book.flush(pause=lambda: sizes.add(run.path.stat().st_size))
    assert len(sizes) >= 2 * COUNT / journal.NOTES_IN_BATCH
    notes = read_contents(run.finish()).notes
    assert (len(notes["stack"]), len(notes["phase"])) == (COUNT, COUNT)


def test_a_report_may_flush_while_the_sampler_does(tmp_path, monkeypatch):
    monkeypatch.setattr(journal, "LONGEST_HOLD_S", -1)
    run, book = filled(tmp_path)
    seen = []

    def report():
        book.flush()
        seen.append(len(read_contents(run.path).notes["phase"]))

    other = threading.Thread(target=report)
    book.flush(pause=lambda: other.ident or (other.start(), other.join(0.3)))
    other.join()
    assert seen == [COUNT]
