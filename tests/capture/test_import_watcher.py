"""Several parts of capture may wait for one module."""

import importlib
import sys

from stepprof.capture.patching.imports import ImportWatcher
from stepprof.capture.patching.observer import Observer


def test_each_watcher_of_a_module_is_told(tmp_path, monkeypatch):
    (tmp_path / "awaited.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    told = []
    watcher = ImportWatcher(Observer(told.append))
    watcher.watch("awaited", lambda _: told.append("first"))
    watcher.watch("awaited", lambda _: told.append("second"))
    try:
        importlib.import_module("awaited")
    finally:
        watcher.stop()
        sys.modules.pop("awaited", None)
    assert told == ["first", "second"]
