"""Recordings are opened in binary mode on a system that has a text mode."""

import os

from stepprof.recording.writer import Writer


def test_a_new_and_a_reopened_recording(tmp_path, monkeypatch):
    binary, real_open, modes = 1 << 30, os.open, []

    def open_as_windows(path, flags, *rest):
        modes.append(flags & binary)
        return real_open(path, flags & ~binary, *rest)

    monkeypatch.setattr(os, "O_BINARY", binary, raising=False)
    monkeypatch.setattr(os, "open", open_as_windows)
    writer, path = Writer(), str(tmp_path / "a.stepprof")
    writer.open(path, {})
    writer.close()
    writer.reopen(path)
    writer.close()
    assert modes == [binary, binary]
