"""A section that no renderer has heard of shows in every output."""

import json
import pickle
import sys
from types import SimpleNamespace

import pytest

from stepprof import analyze, features
from stepprof.analysis.sections import registry
from stepprof.analysis.sections.section import Section
from stepprof.render.printable import RENDERERS
from stepprof.render.terminal import to_text
from tests.render.made_up import HOSTILE, pantry_section
from tests.replay import store

TIMES = [1.1 if step % 10 == 9 else 0.1 for step in range(100)]  # The stalls cost 10 s.


@pytest.fixture
def report(monkeypatch):
    monkeypatch.setattr(registry, "SECTIONS", [*registry.SECTIONS, pantry_section])
    return analyze(TIMES)


def test_the_json_gains_its_key(report):
    content = json.loads(RENDERERS[".json"](report))
    site = {"file": "cook.py", "line": 7, "function": "stir"}
    assert list(content).index("pantry") > list(content).index("notes")
    assert content["pantry"] == {"jars": [{"name": HOSTILE, "site": site, "count": 100}]}


def test_its_findings_are_ranked_among_the_others(report):
    findings = report.to_dict()["findings"]
    assert [each["lost_s"] for each in findings] == pytest.approx([12, 10, 1])
    assert [each["cause"] for each in findings] == ["mould", "unknown", "dust"]


def test_the_text_shows_it(report):
    shown = "<i>a|b</i> [2J"
    text = to_text(report, full=True)
    assert "\x1b" not in text and "1. Every step: mould" in text
    assert text.splitlines()[1] == f"Opening {shown}" and f"\nNote {shown}\n" in text
    assert (
        f"Shelves {shown}  weight  share\n"
        "top                       3 kg    75%\n"
        f"  {shown}          1 kg    25%\n"
    ) in text
    assert (
        f"Jars            n {shown}  site\n"
        f"{shown}               100  cook.py:7\n"
        f"  from cook.py:3, on {shown}\n"
        "and 1 more\n"
    ) in text


def test_the_markdown_shows_it(report):
    shown = r"&lt;i&gt;a\|b&lt;/i&gt; \[2J"
    text = RENDERERS[".md"](report)
    assert "\x1b" not in text and "<i>" not in text and "## 1. Every step: mould" in text
    assert f"\nOpening {shown}\n" in text and f"\n- Note {shown}\n" in text
    assert f"## Shelves {shown}\n\n| shelf | weight | share |\n| --- | ---: | ---: |\n" in text
    assert f"| {shown} | 100 | on {shown} | cook.py:7 | cook.py:3 |\n\n1 more are in" in text


@pytest.mark.parametrize("ending", [".txt", ".md", ".html"])
def test_an_empty_column_or_table_is_left_out(report, ending):
    text = to_text(report, full=True) if ending == ".txt" else RENDERERS[ending](report)
    assert "Jars" in text and "colour of lid" not in text and "Crumbs" not in text


def test_a_feature_brings_its_sections(monkeypatch):
    side = SimpleNamespace(SECTIONS=[lambda figures: Section("count", figures.steps.count)])
    monkeypatch.setitem(sys.modules, "stepprof.features.counting.section", side)
    monkeypatch.setattr(features, "FEATURES", (*features.FEATURES, "counting"))
    assert analyze(TIMES).to_dict()["count"] == 100


def test_the_keys_keep_their_order_and_none_is_taken_twice():
    report = analyze(TIMES)
    released = """schema source steps phases other normal_step slow_steps findings suspects
        costliest_ops slow_step_ops device device_phases bound_by overhead skipped_checks notes"""
    assert list(report.to_dict())[:17] == released.split()
    assert list(report.to_dict())[1:] == [each.key for each in report.sections if each.key]


def test_a_report_can_be_sent_to_another_process(tmp_path):
    report = analyze(store.unpack("modules/plain", tmp_path))
    assert "Modules" in to_text(report)
    assert to_text(pickle.loads(pickle.dumps(report))) == to_text(report)
