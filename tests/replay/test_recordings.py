"""The committed recordings are small, current and free of local paths."""

import json
import re

import pytest

from stepprof import analyze
from tests.replay import store
from tests.replay.notes import read_notes, rewrite_notes
from tests.replay.paths import without_local_paths
from tests.replay.scenarios import SCENARIOS
from tests.support import ROOT


def test_each_scenario_has_a_current_recording_and_none_is_left_over():
    assert {name: reason for name in SCENARIOS if (reason := store.why_stale(name))} == {}
    assert set(store.RECORDINGS.glob("*/*")) == set(map(store.folder_of, SCENARIOS))


def test_a_line_that_moved_makes_a_recording_stale(tmp_path):
    program = "tests/programs/causes.py"
    (tmp_path / program).parent.mkdir(parents=True)
    (tmp_path / program).write_text("\n" + (ROOT / program).read_text())
    notes = [note for note in store.notes_of("host/user_code") if program in note]
    assert store.moved_line(notes, ROOT) is None
    assert program in store.moved_line(notes, tmp_path)


def test_they_stay_small():
    total_bytes = sum(file.stat().st_size for file in store.RECORDINGS.glob("*/*/*"))
    assert total_bytes / len(SCENARIOS) < 18_000


def test_they_hold_no_local_path():
    for name in SCENARIOS:
        text = json.dumps([store.notes_of(name), store.facts_of(name)])
        assert set(re.findall(r"[\"' ](/[\w.-]+/)", text)) <= {"/env/"}, name


def test_those_of_a_device_say_that_it_was_simulated(replay):
    for name in (name for name, each in SCENARIOS.items() if each.platform == "cuda"):
        assert "simulated" in replay(name)["source"]["device"], name


@pytest.mark.parametrize(
    ("local", "neutral"),
    [
        (f"{ROOT}/tests/programs/small.py", "tests/programs/small.py"),
        (
            f"{ROOT}/.venv/lib/python3.11/site-packages/a.py",
            "/env/lib/python3.11/site-packages/a.py",
        ),
        ("/usr/lib/python3/dist-packages/a.py", "/env/lib/python3/dist-packages/a.py"),
        ("/home/ann/python/lib/python3.13t/json/a.py", "/env/lib/python3.13t/json/a.py"),
        ("guard failed at /home/ann/train.py:3", "guard failed at /env/train.py:3"),
        ("<frozen runpy>", "<frozen runpy>"),
        ("sleep(a/b/c / 2)", "sleep(a/b/c / 2)"),
    ],
)
def test_a_path_is_made_neutral(local, neutral):
    assert without_local_paths(["frame", 1, {"file": local}]) == ["frame", 1, {"file": neutral}]


def test_rewriting_changes_the_notes_and_nothing_else(tmp_path):
    (original,) = store.unpack("host/user_code", tmp_path).iterdir()
    copy = tmp_path / "copy.stepprof"

    def rename(note):
        return json.loads(json.dumps(note).replace("causes.py", "renamed.py"))

    copy.write_bytes(rewrite_notes(original.read_bytes(), rename))
    assert read_notes(copy.read_bytes()) == list(map(rename, read_notes(original.read_bytes())))
    before, after = analyze(original), analyze(copy)
    assert (after.steps, after.phases, after.notes) == (before.steps, before.phases, [])
    assert after.findings[0].site.file == "tests/programs/renamed.py"
