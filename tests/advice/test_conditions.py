"""A change stops applying once a fact says that it is made, would raise or cannot help."""

import runpy
from types import SimpleNamespace

import pytest

from stepprof.analysis.analyze import analyze_recording
from stepprof.analysis.changes import Change, Facts, applicable_changes, registry
from stepprof.analysis.changes.facts import HUGGING_FACE, LIGHTNING
from stepprof.api.sources import load
from tests.replay import store
from tests.support import ROOT


@pytest.fixture
def applying(tmp_path):
    """The changes for a whole run, once these facts have been put in the recorded ones' place."""

    def find(name, settings=(), **setup):
        store.unpack(name, tmp_path)
        recording = load(tmp_path)
        (timeline,) = recording.timelines
        timeline.settings.update(settings)
        for loader in timeline.loaders:
            loader.setup = loader.setup._replace(**setup)
        return {each.name for each in applicable_changes(Facts(analyze_recording(recording).run))}

    return find


@pytest.mark.parametrize(
    ("name", "change", "facts"),
    [
        ("advice/no_workers", "workers", {"dataset": "device_tensors"}),
        ("advice/no_workers", "workers", {"gives_device_tensors": True}),
        ("advice/no_workers", "workers", {"is_in_daemon": True}),
        ("advice/restarting_workers", "persistent_workers", {"is_persistent": True}),
        ("advice/restarting_workers", "persistent_workers", {"is_remade": True}),
        ("advice/row_by_row", "whole_batches", {"has_own_collate": True}),
        ("advice/row_by_row", "whole_batches", {"dataset": "stream"}),
        ("advice/unpinned_loader", "pin_memory", {"pins_memory": True}),
        ("advice/collector_on_a_large_heap", "gc_freeze", {"settings": {"gc_frozen": True}}),
        ("advice/no_workers", "fused_optimizer", {"settings": {"optimizer_can_fuse": False}}),
        ("host/debug_mode", "no_anomaly_mode", {"settings": {"anomaly_detection": False}}),
    ],
)
def test_one_fact_takes_a_change_away(applying, name, change, facts):
    assert change in applying(name)
    assert change not in applying(name, **facts)


def test_workers_that_would_have_no_core_are_not_advised(applying):
    assert "workers" in applying("advice/no_workers", {"core_quota": 2})
    assert "workers" not in applying("advice/no_workers", {"core_quota": 0.02})


def test_a_loader_without_workers_is_never_told_to_keep_them(applying):
    assert "persistent_workers" not in applying("advice/row_by_row")


def test_nothing_applies_to_a_healthy_run(applying):
    assert applying("host/healthy", {"optimizer_can_fuse": False}) == set()


def test_a_feature_adds_changes_under_names_of_its_own(monkeypatch):
    def with_feature(name):
        section = SimpleNamespace(CHANGES=[Change(name, lambda _: True, lambda _: "do it.")])
        monkeypatch.setattr(registry, "feature_sections", lambda: [section])
        return registry.registered_changes.__wrapped__()

    assert with_feature("something_new")[-1].name == "something_new"
    with pytest.raises(ValueError, match="workers is registered twice"):
        with_feature("workers")


def test_each_built_in_change_is_benchmarked_and_documented():
    cases = runpy.run_path(str(ROOT / "benchmarks" / "advice_cases.py"))["CASES"]
    names = {each.name for each in registry.built_in_changes()}
    assert names <= {each.change for each in cases}
    page = (ROOT / "docs" / "causes.md").read_text()
    assert [name for name in names if f"`{name}`" not in page] == []


@pytest.mark.parametrize(
    ("trainer", "words"), [(HUGGING_FACE, "torch_compile_mode="), (LIGHTNING, "to fit()")]
)
def test_fewer_launches_are_advised_in_the_trainers_own_words(tmp_path, trainer, words):
    store.unpack("cuda/launch_bound", tmp_path)
    recording = load(tmp_path)
    recording.timelines[0].settings["trainer"] = trainer
    fixes = {each.change: each.fix for each in analyze_recording(recording).findings}
    assert words in fixes["fewer_launches"]
