"""The default report fits one screen, and shows what matters most on it."""

import re
import subprocess

import pytest
from rich.cells import cell_len

from stepprof import analyze
from stepprof.analysis.findings.finding import Finding
from stepprof.analysis.sections import registry
from stepprof.analysis.sections.section import Section
from stepprof.analysis.sections.table import Cell, Column, Form, Role, Row, Table
from stepprof.cli import main
from stepprof.errors import StepprofError
from stepprof.recording.frames import Frame
from stepprof.render.commands import write_command
from stepprof.render.terminal import to_text
from tests.replay import store
from tests.replay.scenarios import SCENARIOS

INTERNAL_NAMES = re.compile(
    r"\(no line\)|not sampled|further lines|(?<![\w./])(?:unsampled|host_sync|device_copy|cpu_op"
    r"|user_code|data_wait|queued_work|other_stages|every_step|\w+_contention)(?![\w.(]|\)?>)"
)


@pytest.fixture(autouse=True)
def default_width(monkeypatch):
    monkeypatch.delenv("COLUMNS", raising=False)


def check_size(text, width=80):
    lines = text.splitlines()
    assert len(lines) < 40, text  # A blank line comes before the report that closes a run.
    assert max(map(cell_len, lines)) <= width, text


def check_screen(text, report):
    check_size(text)
    flowed = " ".join(text.split())
    if report["steps"]["count"]:
        assert "A normal step takes" in text.partition("\n\n")[0]
    if report["bound_by"]:
        assert f"bound by the {report['bound_by']}" in flowed
    for finding in report["findings"][:1]:
        assert "".join(finding["fix"].split()) in "".join(text.split())
    assert re.search(r"^Next, .*:\s+stepprof \w+ ", text.rpartition("\n\n")[2], re.MULTILINE)
    # The user's own code is quoted beside its line, and may have any name.
    assert not INTERNAL_NAMES.search(
        re.sub(r"\.py:\d+ in \w+(   .*<.*)?", "", text.rpartition("\n\n")[0])
    )


@pytest.mark.parametrize("name", SCENARIOS)
def test_every_recording_fits(replay, name):
    report = replay(name)
    check_screen(report["screen"], report)
    assert max(map(cell_len, report["text"].splitlines())) <= 80


def test_every_public_file_fits(recordings):
    checked = 0
    for source in (
        each for kind in ("logs", "kineto", "nsys") for each in (recordings / kind).iterdir()
    ):
        try:
            report = analyze(source)
        except StepprofError:  # One of them has nothing to report on.
            continue
        check_screen(to_text(report), report.to_dict())
        checked += 1
    assert checked >= 25


def crowded_section(figures):
    """It has far more of everything than any screen can hold."""
    words = "Words of a long sentence, with 宽的字符 among them, " * 12
    site = Frame("/deep" * 30 + "/train.py", 7, "function" * 20, source="call(argument) " * 20)
    findings = [
        Finding("every_step", "user_code", [], 30 - n, words, words, site=site, library_site=site)
        for n in range(20)
    ]
    columns = [Column("name"), *(Column(f"figure {n}", Role.NUMBER) for n in range(12))]
    rows = [Row([Cell("name" * 50), *[Cell("123 ms", 1)] * 12])] * 50
    tables = [Table(f"Table {n}", columns, rows, form) for n, form in enumerate([*Form] * 4)]
    sentences = [f"Sentence {n}. {words}" for n in range(30)]
    return Section(None, None, lambda room: tables, findings, sentences, sentences)


@pytest.mark.parametrize("columns", [None, 20, 50, 132])
def test_no_section_can_overfill_it(monkeypatch, tmp_path, columns):
    monkeypatch.setattr(registry, "SECTIONS", [*registry.SECTIONS, crowded_section])
    if columns:
        monkeypatch.setenv("COLUMNS", str(columns))
    folder = tmp_path.joinpath(*["folder" * 10] * 8)
    folder.mkdir(parents=True)
    report = analyze(store.unpack("host/checkpoint", folder))
    text, full = to_text(report), to_text(report, full=True)
    check_size(text, columns or 80)
    assert (
        max(map(cell_len, text.splitlines()))
        == max(map(cell_len, full.splitlines()))
        == (columns or 80)
    )
    assert text.startswith("A normal step takes") and "\n1. Every step" in text
    assert "And 16 smaller" in text and "stepprof compare" in text
    assert "\n21. " in full and "Table 11" in full and "Sentence 29." in full
    assert not re.search(r"\d m?…", text + full)  # No figure is cut.


def test_it_shows_the_tables_of_the_side_that_is_the_bound(replay):
    device, host = replay("cuda/modules"), replay("cuda/many_syncs")
    assert (device["bound_by"], host["bound_by"]) == ("device", "host")
    assert "A normal step on the device" in device["screen"] and "24.0 ms" in device["screen"]
    assert "on the host" not in device["screen"] and "A normal step on the host" in device["text"]
    assert "A normal step on the host" in host["screen"] and "on the device" not in host["screen"]


def test_a_host_that_never_waits_is_shown_on_the_device_s_clock(replay):
    _, extent, bars, *_ = replay("cuda/device_slow_unseen")["screen"].splitlines()
    assert "ms on the host, and 2.9 s on the device" in extent and bars.count("█") >= 5


def test_a_suspect_keeps_its_place_only_where_it_costs_something(replay):
    assert "Suspect ops" in replay("cuda/item_then_host_work")["screen"]
    assert "Suspect ops" in replay("cuda/periodic_cpu_op")["screen"]
    assert "Timed in one traced step alone: " in replay("cuda/many_syncs")["screen"]
    waits_only = replay("cuda/periodic_mask")
    assert "Suspect ops" in waits_only["text"] and "Suspect ops" not in waits_only["screen"]


def test_ops_that_explain_nothing_of_a_slow_step_are_not_listed(tmp_path):
    report = analyze(store.unpack("cuda/validation_with_reads", tmp_path))
    assert "Only in the slow step" in to_text(report, full=True)
    report.slow_step_ops[:] = [op for op in report.slow_step_ops if op.op != "aten::item"]
    assert report.slow_step_ops and "Only in the slow step" not in to_text(report, full=True)


def test_an_op_of_evaluation_is_not_one_call_a_step(replay):
    report = replay("cuda/validation_with_reads")
    rare, usual = (each for each in report["suspects"] if each["op"] == "aten::item")
    assert (rare["share_of_steps"], usual["share_of_steps"]) == pytest.approx((0.1, 1), abs=0.01)
    assert "10 in 1 step of 10" in report["text"]


@pytest.mark.parametrize(("name", "time_is"), [("cuda/healthy", "launch"), ("healthy/mlp", "work")])
def test_an_op_says_what_its_time_is_and_where_it_was_measured(replay, name, time_is):
    report = replay(name)
    op = next(each for each in report["costliest_ops"] if each["op"] == "aten::addmm")
    assert op["time_is"] == time_is and f"'s {time_is}" in report["text"]
    assert f"From one traced step, step {op['traced_step']}." in report["text"]


@pytest.mark.parametrize("width", [20, 40, 80])
def test_a_shell_reads_a_broken_command_as_one(width):
    words = ["printf", "%s\\n", "it's a path/" * 12, "short", "x" * 100]
    lines = write_command(words, width, indent=2)
    assert max(map(len, lines)) <= width
    result = subprocess.run(["sh", "-c", "\n".join(lines)], capture_output=True, text=True)
    assert result.stdout.splitlines() == words[2:]


def test_the_commands_at_the_end_work(tmp_path, monkeypatch, capsys):
    run = tmp_path / "stepprof-runs" / "run-1"
    run.mkdir(parents=True)
    (store.unpack("host/checkpoint", run) / ".run").touch()
    monkeypatch.chdir(tmp_path)
    assert main(["report"]) == 0
    full, later = re.findall(r"stepprof (\w+ .*)", capsys.readouterr().out.rpartition("\n\n")[2])
    assert later == "compare stepprof-runs/run-1 stepprof-runs"
    assert main(full.split()) == 0 and "Costliest ops" in capsys.readouterr().out
    assert main(later.split()) == 0
