import numpy as np
import pytest

from stepprof.analysis.comparison import compare_reports
from stepprof.analysis.findings.finding import Finding
from stepprof.recording.frames import Frame
from stepprof.recording.model import (
    CALL,
    PROFILER_MARKS,
    SAMPLE,
    CallSite,
    OpTrace,
    Total,
    TracedOp,
)
from stepprof.render.comparison import render_markdown, render_text
from tests.comparison.reports import amounts, compare, report


def finding(cause, line=None, source="", period=None):
    site = line and Frame("/src/train.py", line, "main", source=source)
    return Finding(
        "periodic" if period else "every_step", cause, [], 2.0, "", "", period=period, site=site
    )


def statuses(comparison):
    return {(each.finding.cause, each.status) for each in comparison.findings}


def test_findings_that_went_came_and_moved():
    before = [finding("data_wait"), finding("checkpoint", 40, "save()", 10)]
    after = [finding("checkpoint", 47, "save()", 50), finding("gc", 12, "gc.collect()")]
    result = compare(report([0.1] * 20, before), report([0.1] * 40, after))
    assert statuses(result) == {("data_wait", "gone"), ("checkpoint", "kept"), ("gc", "new")}
    assert amounts(result, "finding") == {
        "data_wait": (0.1, 0),
        "checkpoint": (0.1, 0.05),
        "gc": (0, 0.05),
    }
    assert "gone: waiting for data, every step" in render_text(result)


def test_a_findings_loss_is_shared_among_all_the_steps_of_a_row():
    every_tenth = report([0.1] * 20, [finding("gc")], spans=np.full(20, 10))
    result = compare(every_tenth, report([0.1] * 200, [finding("gc")]))
    assert tuple(result.findings[0].lost_s) == (0.01, 0.01)


def test_no_finding_has_gone_from_a_source_without_steps():
    assert compare(report([0.1] * 20, [finding("gc")]), report()).findings == []


def test_the_profilers_stop_is_no_new_finding():
    stop = Finding("sporadic", "unknown", [5], 0.4, "", "")
    after = report([0.1] * 5 + [0.5], [stop], step_source=PROFILER_MARKS)
    assert compare(report([0.1] * 6), after).findings == []


def test_a_finding_in_one_of_three_repeats_does_not_count():
    steps = [0.1] * 20
    before = [report(steps, [finding("gc"), finding("cpu_contention")])]
    before += [report(steps, [finding("gc")]), report(steps)]
    assert statuses(compare_reports(before, [report(steps)] * 3)) == {("gc", "gone")}


def live(steps, line, seconds, syncs):
    stack = (Frame("/src/train.py", line, "main", source="x = loss.item()"),)
    site = CallSite("item", "host_sync", "cuda", stack)
    return report(
        np.full(steps, 0.1 + seconds),
        phases={"forward": np.full(steps, 0.1), "other": np.full(steps, seconds)},
        stacks=[stack],
        samples=np.array([(row, 0, seconds, 4, 0) for row in range(steps)], SAMPLE),
        call_sites=[site],
        calls=np.array([(row, 0, 0, syncs, seconds, 0, 0, 0) for row in range(steps)], CALL),
        traces=[OpTrace(3, "normal", [TracedOp(CallSite("aten::add", "op", "cuda"), syncs, 0.1)])],
    )


def test_changes_are_per_step_and_follow_a_line_that_moved():
    result = compare(live(20, 8, 0.06, 6), live(50, 11, 0.01, 1))
    seconds = pytest.approx((0.06, 0.01))
    assert amounts(result, "phase") == {"other": seconds}
    assert amounts(result, "line") == {"train.py:11 x = loss.item()": seconds}
    assert amounts(result, "call") == {
        "item at train.py:11": (6, 1),
        "item at train.py:11 time": seconds,
    }
    assert amounts(result, "op") == {"aten::add": (6, 1)}


def test_what_one_source_did_not_measure_is_no_change():
    assert compare(live(20, 8, 0.06, 6), report([0.1] * 20)).to_dict()["changes"] == []


def test_totals_are_per_step_only_where_both_sources_have_steps():
    old, new = ({"kernel": {"gemm": Total(calls, None)}} for calls in (100, 400))
    stepped = report([0.1] * 20, totals=new)
    assert amounts(compare(report([0.1] * 10, totals=old), stepped), "kernel") == {"gemm": (10, 20)}
    assert amounts(compare(report(totals=old), stepped), "kernel") == {"gemm": (100, 400)}


def test_names_from_a_source_stay_text():
    name = "<img src=x>|[a](b)\x1b[2J\n*漢字*" + "k" * 200
    old, new = (report(totals={"kernel": {name: Total(calls, 1.0)}}) for calls in (10, 20))
    text, markdown = render_text(compare(old, new)), render_markdown(compare(old, new))
    assert "<img src=x>|[a](b)" in text and "2.00x" in text and "\x1b" not in text + markdown
    assert max(map(len, text.splitlines())) <= 80
    assert "<img" not in markdown and r"\|\[a\](b) \[2J \*漢字\*k" in markdown
