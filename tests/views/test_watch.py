import os
import signal
import subprocess
import sys
import time

import pytest

from stepprof.cli import main
from stepprof.recording import following
from stepprof.recording.following import Process
from stepprof.recording.reader import read_recording
from stepprof.render.live.follow import WatchedRun
from tests.views.samples import HOSTILE, GrowingFile

HANGING = """
import os, sys, time, stepprof
with stepprof.profile(sys.argv[1], quiet=True) as prof:
    for step in prof.steps(range(40)):
        time.sleep(0.005)
        if step == 30:
            sys.stdin.readline()  # the hang
"""


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    """A busy machine must not make a file seem silent."""
    monkeypatch.setattr(following, "SILENT_S", 600.0)


def view(capsys, folder):
    assert main(["watch", str(folder), "--once"]) == 0
    return " ".join(capsys.readouterr().out.split())


def age(path, seconds):
    os.utime(path, (time.time() - seconds,) * 2)


@pytest.fixture
def start(tmp_path):
    (tmp_path / "train.py").write_text(HANGING)
    started = []

    def start(*arguments):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen([sys.executable, *arguments], cwd=tmp_path, **pipes))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


def read_until(watcher, *texts):
    """A view is printed at least every 30 s, so the deadline is looked at."""
    seen, deadline = "", time.monotonic() + 90
    while not all(text in seen for text in texts):
        line = watcher.stdout.readline()
        assert line and time.monotonic() < deadline, seen
        seen += line


def test_it_waits_for_a_run_shows_its_hang_and_ends_with_the_report(start):
    watcher = start("-m", "stepprof", "watch", "runs", "--interval", "0.1")
    read_until(watcher, "Waiting for a run in runs")
    job = start("train.py", "runs")
    read_until(watcher, "Step 30 has been running for", "train.py:7", "# the hang")
    job.communicate("\n")
    rest = watcher.communicate(timeout=60)[0]
    assert "40 steps in" in rest
    assert "\x1b" not in rest
    assert watcher.returncode == 0


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_it_tells_a_stopped_process_from_a_killed_one(start):
    watcher = start("-m", "stepprof", "watch", "runs", "--interval", "0.1")
    job = start("train.py", "runs")
    read_until(watcher, "# the hang")
    job.send_signal(signal.SIGSTOP)
    read_until(watcher, "Nothing written for", "The process is stopped", "Last seen")
    job.kill()
    report = watcher.communicate(timeout=60)[0].partition("30 steps in")[2]
    assert "train.py:7" in report


def test_the_rank_that_stands_elsewhere_comes_first(tmp_path, capsys):
    for rank in range(20):
        file = GrowingFile(tmp_path, rank, 21).add_steps([0.1] * 50)
        file.hang(*((45.0, 12, HOSTILE) if rank == 13 else (45.0, 30, "loss.backward()")))
    text = view(capsys, tmp_path)
    assert text.index("Rank 13: step 50 has been running for 45.0 s") < text.index(
        "Ranks 0-12 and 14-19: step 50"
    )
    assert "Rank 20: nothing recorded yet" in text
    assert "</script>" in text
    assert "\x1b" not in text


def test_a_silent_file_is_not_called_dead_without_proof(tmp_path, capsys):
    age(GrowingFile(tmp_path).add_steps([0.1] * 5).path, 900)
    text = view(capsys, tmp_path)
    assert "Nothing written for 15m" in text
    assert "it was killed, or it runs elsewhere" in text
    watched = WatchedRun(tmp_path)
    watched.update()
    assert not watched.has_ended


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_a_silent_file_with_a_living_writer_points_to_the_gil(tmp_path, capsys):
    age(GrowingFile(tmp_path, pid=os.getpid()).add_steps([0.1] * 5).path, 900)
    assert "probably holds the GIL" in view(capsys, tmp_path)


def test_it_shows_the_newest_run_and_its_findings(tmp_path, capsys):
    GrowingFile(tmp_path / "old").add_steps([0.1] * 7).finish()
    GrowingFile(tmp_path / "new").add_steps(([0.1] * 9 + [1.0]) * 12)
    text = view(capsys, tmp_path)
    assert "0 119 100 ms 1.0 s running" in text
    assert "Every 10 steps" in text


def test_a_long_run_keeps_a_window_and_the_right_numbers(tmp_path):
    file = GrowingFile(tmp_path).add_steps([0.1] * 3)
    file.spans.number = 5001
    process = Process(file.add_steps([0.1] * 10).path, window=100)
    for _ in range(20):
        file.add_steps([0.1] * 90)
        process.update()
        assert len(process.timeline) <= 125
    (whole,) = read_recording(tmp_path).timelines
    assert process.count == len(whole)
    assert process.timeline.numbers[-100:].tolist() == whole.numbers[-100:].tolist()


def test_records_may_arrive_in_pieces_or_damaged(tmp_path):
    file = GrowingFile(tmp_path / "whole")
    header = file.path.read_bytes()
    file.add_steps([0.1] * 20).finish()
    rest = bytearray(file.path.read_bytes()[len(header) :])
    rest[200] ^= 0xFF
    path = tmp_path / file.path.name
    path.write_bytes(header)
    process = Process(path, window=100)
    with path.open("ab", buffering=0) as growing:
        for at in range(0, len(rest), 37):
            growing.write(rest[at : at + 37])
            process.update()
    assert (process.count, process.state) == (20, "finished")


def test_a_job_ends_with_its_last_rank_and_not_at_a_restart(tmp_path):
    watched = WatchedRun(tmp_path)

    def has_ended():
        watched.update()
        return watched.has_ended

    GrowingFile(tmp_path, 0, 2).add_steps([0.1]).finish()
    assert not has_ended()
    files = [GrowingFile(tmp_path, rank, 2, restart=1).add_steps([0.1]) for rank in (0, 1)]
    files[0].finish()
    assert not has_ended()
    files[1].finish()
    assert has_ended()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent", "--once"], "holds no run"),
        (["notes.txt"], "is not a recording"),
        (["bad.stepprof"], "is damaged"),
        (["--interval", "nan"], "positive number"),
    ],
)
def test_bad_input(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    for name in ("notes.txt", "bad.stepprof"):
        (tmp_path / name).write_text("hello")
        age(tmp_path / name, 900)
    assert main(["watch", *arguments]) == 2
    assert message in capsys.readouterr().err
