"""The command's options for reading, and what it shows while it reads."""

import io
import sys

import pytest

from stepprof.cli import common, main
from tests.replay import store


@pytest.fixture
def recording(tmp_path):
    return str(store.unpack("steady/batches_by_hand", tmp_path))


@pytest.fixture
def log(tmp_path):
    path = tmp_path / "train.log"
    path.write_text("".join(f"step {n} time {250 + n % 7}\n" for n in range(200)))
    return str(path)


@pytest.mark.parametrize("option", [["--unit", "ms"], ["--column", "time"], ["--pattern", "a"]])
def test_an_option_for_logs_is_refused_with_a_recording(option, recording, capsys):
    assert main(["report", recording, *option]) == 2
    assert "leave them out" in capsys.readouterr().err


def test_compare_gives_those_options_only_to_its_logs(log, recording, capsys):
    assert main(["compare", recording, log, "--unit", "ms"]) == 0
    assert "253 ms" in capsys.readouterr().out
    assert main(["compare", recording, recording, "--unit", "ms"]) == 2


def test_a_long_read_shows_a_progress_bar_on_a_terminal(log, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    monkeypatch.setattr(common, "PROGRESS_AFTER_S", 0)
    assert main(["report", log]) == 0
    assert "Reading" in terminal.getvalue()
