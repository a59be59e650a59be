import json
import os
import pty
import subprocess

import numpy as np
import pytest

from stepprof import analyze
from stepprof.analysis.figures.suspects import Suspect
from stepprof.analysis.findings.finding import Finding
from stepprof.recording.frames import Frame
from stepprof.render.markdown import to_markdown
from stepprof.render.sparkline import sparkline
from stepprof.render.terminal import to_text
from tests.recording.writing import FakeRun
from tests.support import STEPPROF, environment, stepprof

HOSTILE = "x = a[red]|`b` <img src=x> \x1b[2J " + "long " * 40


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    run = FakeRun(tmp_path_factory.mktemp("recording"))
    work, stall = run.stack(("train.py", 10, "main")), run.stack(("train.py", 88, "log", HOSTILE))
    for step in range(200):
        run.step((work, 0.03), *[(stall, 1.0)] * (step % 10 == 9))
    return run.finish()


def test_in_a_pipe_the_verdict_is_first_and_fits_80_columns(recording):
    text = stepprof("report", recording).stdout
    lines = text.splitlines()
    assert lines[0].startswith("A normal step takes 30.")
    assert lines[1].startswith("200 steps in 2") and "20 took about 1.0 s" in lines[1]
    assert lines[4].startswith("1. Every 10 steps: your code") and "could save 20" in lines[4]
    assert "train.py:88 in log   x = a[red]|`b`" in text
    assert max(map(len, lines)) <= 80 and len(lines) <= 24 and "\x1b" not in text


@pytest.mark.parametrize(("variables", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_a_terminal_gets_colour_unless_it_declines(recording, variables, coloured):
    reader, terminal = pty.openpty()
    env = environment(TERM="xterm")
    env.pop("NO_COLOR", None)
    subprocess.run(
        [*STEPPROF, "report", recording], stdout=terminal, env=env | variables, check=True
    )
    text = os.read(reader, 1 << 16).decode()
    assert ("\x1b[36m" in text) == coloured and "\x1b[2J" not in text


def test_json_has_the_fixed_keys(recording):
    report = json.loads(stepprof("report", recording, "--json").stdout)
    assert report["schema"] == 1
    for part, keys in (
        (report, "steps phases slow_steps findings suspects device skipped_checks"),
        (report["steps"], "count total_s median_s mean_s p99_s device_median_s"),
        (report["device"], "kernels syncs allocations copies_to_host idle_fraction"),
        (report["findings"][0], "pattern period period_s steps cause site rank lost_s waited_s"),
    ):
        assert set(keys.split()) <= set(part)
    assert report["findings"][0]["site"] == {"file": "train.py", "line": 88, "function": "log"}


def test_the_file_s_ending_picks_the_format(recording, tmp_path):
    for name in ("a.json", "a.md", "a.txt"):
        assert stepprof("report", recording, "-o", tmp_path / name).stdout == ""
    assert json.loads((tmp_path / "a.json").read_text())["steps"]["count"] == 200
    assert (tmp_path / "a.txt").read_text() == stepprof("report", recording).stdout
    markdown = (tmp_path / "a.md").read_text()
    assert "## 1. Every 10 steps: your code" in markdown
    assert r"a\[red\]\|\`b\` &lt;img src=x&gt;" in markdown


def test_the_input_is_never_overwritten(tmp_path):
    times = tmp_path / "times.txt"
    times.write_text("0.1\n" * 20)
    assert stepprof("report", times, "-o", times).returncode == 2
    assert times.read_text() == "0.1\n" * 20


def test_a_wide_op_table_cuts_no_name_and_no_line_number():
    report = analyze([0.1] * 20)
    site = Frame("/src/a_script_with_a_very_long_name.py", 144, "main")
    long = "cudaMalloc in aten::convolution_backward_overrideable"
    report.suspects += [
        Suspect(op, "device_copy", "cuda", site, 2, 0.014, 19e6) for op in ("aten::to", long)
    ]
    text = to_text(report)
    assert text.count("a_script_with_a_very_long_name.py:144") == 2 and long in text
    assert max(map(len, text.splitlines())) <= 80


def test_a_log_of_every_tenth_step_says_that_it_counts_only_those(tmp_path):
    (tmp_path / "log").write_text("".join(f"iter {n}0: time 35.{n}ms\n" for n in range(1, 31)))
    assert to_text(analyze(tmp_path / "log")).splitlines()[1] == "30 logged steps in 1.1 s."


def on_a_device(folder, busy_s, traced_s=0.0):
    run = FakeRun(folder)
    work = run.stack(("train.py", 10, "main"))
    run.writer.note("info", {"device": "GPU"})
    for step in range(40):
        seconds = 5.0 if step == 0 else 0.03 + traced_s * (step == 6)
        start = run.now
        run.step((work, seconds), forward=0.01, own=0.6 * traced_s * (step == 6))
        run.device_work(start, busy_s)
    return " ".join(to_text(analyze(run.finish()), full=True).split())


@pytest.mark.parametrize(
    ("busy_s", "bound", "said"),
    [
        (0.027, "device, which idles 10% of the run", "works 27.0 ms a step, idle 10% overall"),
        (
            0.015,
            "host: the device idles up to 50%",
            "works at least 15.0 ms a step, idle at most 50% overall",
        ),
        (
            0.0002,
            "host: the device keeps up with it",
            "keeps up with the host, which hides how long it works",
        ),
    ],
)
def test_the_device_s_time_is_a_bound_where_it_keeps_up(tmp_path, busy_s, bound, said):
    text = on_a_device(tmp_path, busy_s)
    assert text.startswith(f"A normal step takes 30.0 ms, bound by the {bound}.")
    assert f"GPU: {said}" in text


def test_a_traced_step_is_no_bar_in_the_sparkline(tmp_path):
    assert "step time " + "▁" * 39 + " No stalls" in on_a_device(tmp_path, 0.02, traced_s=0.07)


def test_a_finding_for_every_step_does_not_magnify_the_noise(tmp_path):
    run = FakeRun(tmp_path)
    work = run.stack(("train.py", 10, "main"))
    for seconds in np.random.default_rng(0).uniform(0.03, 0.036, 100):
        run.step((work, seconds))
    report = analyze(run.finish())
    report.findings.append(
        Finding("every_step", "user_code", steps=[], lost_s=1.0, evidence="", fix="")
    )
    assert set(sparkline(report, 60)) == {"▁"}


@pytest.mark.parametrize(
    ("count", "period"), [(100, 10), (110, 7), (331, 23), (5000, 97), (900, 4)]
)
def test_the_sparkline_spaces_an_exact_period_evenly(count, period):
    bars = sparkline(analyze([1.0 if n % period == 3 else 0.1 for n in range(count)]), 60)
    peaks = [at for at, bar in enumerate(bars) if bar == "█"]
    (gap,) = set(np.diff(peaks))
    assert gap >= 3 and len(bars) <= 60
    assert bars.endswith("…") or len(peaks) == len(range(3, count, period))


def test_markdown_says_how_many_ops_it_leaves_out():
    report = analyze([0.1] * 20)
    report.suspects += [
        Suspect(f"op{n}", "host_sync", "cuda", None, 1, 0.001, 8) for n in range(30)
    ]
    text = to_markdown(report)
    assert "| op24 | host sync | 1 a step |" in text and "op25" not in text
    assert "5 more are in the JSON report." in text
    assert "bytes/step" in text and "bytes/step" in to_text(report)
