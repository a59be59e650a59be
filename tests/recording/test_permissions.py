"""Nothing that quotes a script is more readable than the script."""

import errno
import gzip
import os
import sys

import pytest

import stepprof
from stepprof.capture.core.journal import Journal
from stepprof.capture.core.stacks.sites import Sites
from stepprof.cli import main
from stepprof.recording.permissions import copy_narrowed
from stepprof.recording.writer import Writer
from tests.recording.writing import FakeRun
from tests.replay.notes import read_notes
from tests.support import STEPPROF, call

LINE = "site = sites.at(sys._getframe())"


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.fixture
def script(tmp_path):
    (tmp_path / "project").mkdir()
    path = tmp_path / "project" / "train.py"
    path.write_text(LINE + "\n")
    return path


def mode_of(path):
    return os.stat(path).st_mode & 0o777


def quote(script, writer):
    """The script's line is seen running, with no frame of the tests around it."""
    names = {"sites": Sites(), "sys": sys}
    exec(compile(script.read_text(), str(script), "exec"), names)
    site, journal = names["site"], Journal(writer)
    site.lines = site.lines[-1:]
    number = journal.stack_number(site)
    journal.flush()
    return number


def record(script, folder):
    run = FakeRun(folder)
    stack = quote(script, run.writer)
    for _ in range(5):
        run.step((stack, 0.1))
    return run.finish()


def sources_in(path):
    return [note[-1] for note in read_notes(path.read_bytes()) if note[0] == "frame"]


@pytest.mark.parametrize(
    ("script_mode", "folder_mode", "mode"),
    [
        (0o644, 0o755, 0o644),
        (0o444, 0o711, 0o644),
        (0o640, 0o755, 0o640),
        (0o400, 0o755, 0o600),
        (0o644, 0o750, 0o640),
        (0o644, 0o744, 0o600),
    ],
)
def test_every_output_follows_the_script(tmp_path, script, script_mode, folder_mode, mode):
    script.chmod(script_mode)
    script.parent.chmod(folder_mode)
    recording = record(script, tmp_path / "run")
    source, outputs = str(recording), [tmp_path / name for name in ("a.md", "b.json.gz", "c.html")]
    outputs[0].write_text("an older report, which is longer " * 999)
    assert main(["report", source, "-o", str(outputs[0])]) == 0
    assert main(["export", source, "-o", str(outputs[1])]) == 0
    assert main(["compare", source, source, "-o", str(outputs[2])]) == 0
    stepprof.analyze(recording).save(tmp_path / "d.txt")
    copy = copy_narrowed(source, str(tmp_path))
    assert {mode_of(each) for each in (recording, copy, tmp_path / "d.txt", *outputs)} == {mode}
    assert sources_in(recording) == sources_in(tmp_path / recording.name) == [LINE]
    assert "older" not in outputs[0].read_text()
    assert b"step 4" in gzip.decompress(outputs[1].read_bytes())


def test_another_group_is_shut_out(tmp_path, script):
    groups = {*os.getgroups(), *([1] if os.getuid() == 0 else [])} - {script.stat().st_gid}
    if not groups:
        pytest.skip("needs a second group")
    os.chown(script, -1, groups.pop())
    script.chmod(0o640)
    assert mode_of(record(script, tmp_path / "run")) == 0o600


@pytest.mark.parametrize("is_script_gone", [False, True])
def test_what_leaves_a_private_folder_is_narrowed(tmp_path, script, is_script_gone):
    script.parent.chmod(0o700)
    recording = record(script, script.parent / "run")
    if is_script_gone:
        script.unlink()
    stepprof.analyze(recording).save(tmp_path / "report.md")
    copy = copy_narrowed(str(recording), str(tmp_path))
    assert [mode_of(each) for each in (recording, tmp_path / "report.md", copy)] == [
        0o644,
        0o600,
        0o600,
    ]


def test_a_worker_that_appends_narrows_the_file_before_it_writes(tmp_path, script, monkeypatch):
    script.chmod(0o600)
    path, worker, modes, write = FakeRun(tmp_path).finish(), Writer(), [], os.write
    worker.reopen(str(path))
    with monkeypatch.context() as patch:
        patch.setattr(os, "write", lambda fd, data: modes.append(mode_of(path)) or write(fd, data))
        quote(script, worker)
    worker.close()
    assert modes == [0o600]


def test_a_line_that_was_noted_before_the_file_was_opened_counts(tmp_path, script):
    script.chmod(0o600)
    writer = Writer()
    quote(script, writer)
    writer.open(str(tmp_path / "run.stepprof"), {})
    writer.close()
    assert mode_of(tmp_path / "run.stepprof") == 0o600


def test_without_chmod_no_line_is_quoted_and_no_report_replaced(tmp_path, script, monkeypatch):
    def refuse(*_):
        raise PermissionError(errno.EPERM, "Operation not permitted")

    script.chmod(0o600)
    quoting = record(script, tmp_path / "first")
    monkeypatch.setattr(os, "fchmod", refuse)
    assert sources_in(record(script, tmp_path / "second")) == [""]
    (tmp_path / "report.md").write_text("older")
    assert main(["report", str(quoting), "-o", str(tmp_path / "report.md")]) == 2
    assert (tmp_path / "report.md").read_text() == "older"


def test_a_pipe_keeps_its_mode(tmp_path, script):
    script.chmod(0o600)
    recording, pipe = record(script, tmp_path / "run"), tmp_path / "pipe.txt"
    os.mkfifo(pipe)
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    assert main(["report", str(recording), "-o", str(pipe)]) == 0
    assert b"\n5 steps in" in os.read(reader, 4096) and mode_of(pipe) == 0o644
    os.close(reader)


JOB = """
import os, time, torch

@torch.compile(backend="eager")
def scale(x, source):
    return x * len(source)

model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for step in range(40):
    model(scale(torch.ones(8, 4), os.environ["DATA_URL"] if step < 20 else "a")).sum().backward()
    optimizer.step()
    time.sleep(0.02 * bool(dict(token="MADEUPINSOURCE")))
"""


def test_a_real_run_records_no_secret(tmp_path):
    script = tmp_path / "job.py"
    script.write_text(JOB)
    script.chmod(0o600)
    result = call([*STEPPROF, "run", "-q", script], cwd=tmp_path, env={"DATA_URL": "MADEUPINENV"})
    assert result.returncode == 0, result.stderr
    (recording,) = tmp_path.glob("stepprof-runs/*/*.stepprof")
    notes = repr(read_notes(recording.read_bytes()))
    assert "MADEUP" not in notes and mode_of(recording) == 0o600
    assert 'token="***"' in notes and "scale: the value of source changed" in notes
