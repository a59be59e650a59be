"""An instrument's own tables are assembled, spliced and followed with no code for them."""

import numpy as np
import pytest

from stepprof import analyze
from stepprof.recording.following import Process
from stepprof.recording.reader import read_recording
from stepprof.recording.splice import Piece, splice
from tests.recording.writing import FakeRun

FIGURES = "time:d a:d:total b:d:level c:d:latest d:d:amount e:d:sum f:d:mean g:d:from_the_future"


def record(folder, steps=6):
    """The tables are declared after the header, as when a program imports its framework late."""
    run = FakeRun(folder)
    run.writer.declare({"figures": FIGURES, "blocks": "time:d stack:I bytes:Q"})
    stack, other = run.stack(("train.py", 3, "main")), run.stack(("train.py", 9, "keep"))
    for step in range(steps):
        start = run.now
        run.step((stack, 0.5))
        if step != 2:
            for value in (step, step + 2):
                run.writer.row("figures", start + 0.1 * (1 + value - step), 2 * start, *[value] * 6)
        run.writer.row("blocks", start + 0.1, other if step % 2 else 0, 1000 + step)
    return run.finish()


def test_each_rule_gives_a_figure_for_each_step(tmp_path):
    counters = read_recording(record(tmp_path)).timelines[0].counters
    assert counters["c"].tolist() == [2, 3, 3, 5, 6, 7]
    assert counters["d"].tolist() == [2, 4, 0, 8, 10, 12]
    np.testing.assert_array_equal(counters["e"], [2, 4, np.nan, 8, 10, 12])
    np.testing.assert_array_equal(counters["f"], [1, 2, np.nan, 4, 5, 6])
    assert counters["a"].sum() == pytest.approx(5, rel=0.05) and 5 > counters["b"][3] > 4
    assert "g" not in counters


def lines_and_bytes(timeline):
    blocks = timeline.tables["blocks"]
    stacks = [[*timeline.stacks, ()][each] for each in blocks["stack"]]
    lines = [stack[-1].line if stack else None for stack in stacks]
    return sorted(zip(blocks["row"].tolist(), lines, blocks["bytes"].tolist(), strict=True))


def test_rows_keep_their_steps_and_stacks_when_timelines_are_spliced(tmp_path):
    timeline = read_recording(record(tmp_path)).timelines[0]
    assert list(timeline.tables) == ["blocks"]
    assert lines_and_bytes(timeline)[:2] == [(0, None, 1000), (1, 9, 1001)]
    pieces = [Piece(timeline, np.array([5, 2]), np.array([0, 2]), 10.0)]
    spliced = splice([*pieces, Piece(timeline, np.array([1]), np.array([1]))])
    assert lines_and_bytes(spliced) == [(0, 9, 1005), (1, 9, 1001), (2, None, 1002)]
    blocks = spliced.tables["blocks"]
    assert blocks["time"] - spliced.start_s[blocks["row"]] == pytest.approx(0.1)


def test_a_follower_keeps_only_the_rows_of_its_window(tmp_path):
    window = Process(record(tmp_path, steps=100), window=20).timeline
    assert window.tables["blocks"]["bytes"].tolist() == list(range(1080, 1100))
    assert window.counters["d"][-1] == 99 + 101


@pytest.mark.parametrize(("own_share", "is_contended"), [(0.3, False), (0.01, True)])
def test_a_wait_behind_our_own_threads_is_overhead_and_no_contention(
    tmp_path, own_share, is_contended
):
    run = FakeRun(tmp_path)
    run.writer.declare({"cpu": "time:d thread_cpu_s:d:total runqueue_s:d:total own_cpu_s:d:total"})
    run.writer.declare({"ours": "time:d overhead_s:d:total sampling_s:d:total"})
    stack = run.stack(("train.py", 3, "main"))
    for _ in range(100):
        run.step((stack, 0.03))
        run.writer.row("cpu", run.now, 0.7 * run.now, 0.3 * run.now, own_share * run.now)
        run.writer.row("ours", run.now, own_share / 2 * run.now, own_share / 2 * run.now)
    report = analyze(run.finish())
    causes = [each["cause"] for each in report.to_dict()["normal_step"]["lines"]]
    assert ("cpu_contention" in causes) == is_contended
    assert report.overhead == pytest.approx(own_share, rel=0.05)
