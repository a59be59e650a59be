"""The registry of causes, and their precedence."""

import pkgutil
import random
import re

import pytest

import stepprof
from stepprof.analysis.analyze import analyze_recording
from stepprof.analysis.findings import causes, registry
from stepprof.analysis.findings.cause import Cause, Tier, apply_stated_order, by_precedence
from stepprof.analysis.findings.registry import CAUSE_MODULES, cause_title, registered_causes
from tests.replay import store
from tests.replay.scenarios import SCENARIOS
from tests.support import ROOT


def keys_by_precedence(*entries):
    return [each.key for each in by_precedence(entries)]


def test_a_more_direct_tier_claims_first():
    entries = Cause("a", "", Tier.SAMPLED), Cause("b", "", Tier.COUNTED), Cause("c", "", Tier.TIMED)
    assert keys_by_precedence(*entries) == ["c", "b", "a"]


def test_either_of_two_entries_can_state_their_order():
    first, second = Cause("z", ""), Cause("a", "")
    assert keys_by_precedence(first._replace(before={"a": "why"}), second) == ["z", "a"]
    assert keys_by_precedence(first, second._replace(after={"z": "why"})) == ["z", "a"]


def test_a_stated_order_moves_the_earlier_entry_up_and_no_other_down():
    timed, counted = Cause("timed", "", Tier.TIMED), Cause("counted", "", Tier.COUNTED)
    moved = Cause("line", "").shown_by("rare", Tier.SAMPLED, print, before={"counted": "why"})
    order = keys_by_precedence(Cause("a", "", Tier.SAMPLED), moved, counted, timed)
    assert order == ["timed", "line.rare", "counted", "a"]


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ([Cause("a", ""), Cause("a", "")], "a is registered twice"),
        ([Cause("a", "", before={"b": "why"})], "refers to b"),
        ([Cause("a", "", after={"b": "why"})], "refers to b"),
        (
            [Cause("a", "", before={"b": "why"}, after={"b": "why"}), Cause("b", "")],
            "circular: a after b after a",
        ),
    ],
)
def test_an_order_that_cannot_hold_is_refused(entries, message):
    with pytest.raises(ValueError, match=message):
        by_precedence(entries)


def test_the_order_of_registration_has_no_effect():
    entries = list(registered_causes())
    for seed in range(20):
        random.Random(seed).shuffle(entries)
        assert tuple(by_precedence(entries)) == registered_causes()


@pytest.mark.parametrize("name", SCENARIOS)
def test_no_finding_depends_on_an_order_that_is_not_stated(name, tmp_path, monkeypatch):
    """Within a tier the names break ties. Here they break them the other way."""
    report = stepprof.analyze(store.unpack(name, tmp_path))
    backwards = sorted(registered_causes(), key=lambda each: each.key, reverse=True)
    other_order = apply_stated_order(sorted(backwards, key=lambda each: each.tier))
    monkeypatch.setattr(registry, "registered_causes", lambda: other_order)
    findings = analyze_recording(report.recording).findings
    assert [each.to_dict() for each in findings] == [each.to_dict() for each in report.findings]


def test_every_module_with_causes_is_listed():
    names = [each.name for each in pkgutil.iter_modules(causes.__path__)]
    modules = {name: pkgutil.resolve_name(f"{causes.__name__}.{name}") for name in names}
    assert {name for name in names if hasattr(modules[name], "CAUSES")} == set(CAUSE_MODULES)


def test_the_docs_list_exactly_the_registered_causes():
    causes, _ = (ROOT / "docs" / "causes.md").read_text().split("\n## Changes\n")
    rows = re.findall(r"^\| `(\w+)` \|", causes, re.MULTILINE)
    assert set(rows) - {"cause"} == {each.name for each in registered_causes()}


def test_a_cause_has_one_title():
    assert all(cause_title(each.name) == each.title for each in registered_causes())
    assert (cause_title("gc"), cause_title("forward")) == ("garbage collection", "forward")
