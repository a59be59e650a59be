"""Nsight Systems exports."""

import gzip
import sqlite3
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from stepprof.errors import StepprofError
from tests.importers.traces.programs import US, Program, calls_of, read, training, write_export

REPORT = b"NVIDIA Tegra Profiler Report 2.0\0"


def annotated(pid=100):
    program = Program(pid=pid)
    for _ in program.steps(3, name="step {}"):
        program.pause("data", 200)
        with program.span("forward"):
            program.launch(500)
            program.pause("render", 70)
        program.copy("aten::item", "DtoH", 4)
        program.copy("aten::to", "DtoH", 4096)
    return program


def execute(path, statement):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(statement)


def test_our_own_ranges_give_steps_and_phases(tmp_path):
    path = write_export(tmp_path / "a b?#.sqlite", annotated(), domain="stepprof")
    before = path.read_bytes()
    recording = read(path)
    (timeline,) = recording.timelines
    assert (timeline.numbers.tolist(), timeline.device) == ([0, 1, 2], "Test GPU")
    assert "stepprof" in timeline.step_source
    for phase, length in {"data": 200, "forward": 10, "render": 70}.items():
        assert timeline.phases[phase] == approx([length * US] * 3)
    assert calls_of(timeline, kind="host_sync")["bytes"].tolist() == [4] * 3
    assert calls_of(timeline, kind="device_copy")["bytes"].tolist() == [4096] * 3
    assert timeline.totals["cuda_call"]["cudaStreamSynchronize"].calls == 6
    assert "hunter2" not in repr(recording)
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (before, [path])


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.lists(st.tuples(st.sampled_from("lscwm"), st.integers(1, 3000)), min_size=1, max_size=12))
def test_an_export_and_a_trace_of_one_program_agree(tmp_path_factory, actions):
    folder, program = tmp_path_factory.mktemp("both"), Program()
    run = {
        "l": program.launch,
        "s": lambda _: program.sync("cudaEventSynchronize"),
        "c": lambda length: program.copy("aten::to", "HtoD", 64, length),
        "w": program.idle,
        "m": lambda length: program.call("cudaMalloc", length),
    }
    for _ in program.steps(3, name="iter {}"):
        for action, length in actions:
            run[action](length)
    trace = program.timeline(folder)
    export = read(write_export(folder / "a.sqlite", program)).timelines[0]
    assert export.duration_s == approx(trace.duration_s)
    assert export.device_totals == trace.device_totals
    for column in ("row", "count", "seconds", "waited_s", "idle_s"):
        assert sorted(export.calls[column]) == approx(sorted(trace.calls[column]))


def test_each_process_is_a_rank(tmp_path):
    recording = read(write_export(tmp_path / "a.sqlite", annotated(200), annotated(100)))
    found = [(each.rank, each.device, each.device_totals.kernels) for each in recording.timelines]
    assert found == [(0, "Test GPU", 3), (1, "Second GPU", 3)]


@pytest.mark.parametrize("table", ["NVTX_EVENTS", "RUNTIME", "KERNEL", "MEMCPY", "INFO_GPU"])
def test_any_table_may_be_missing(tmp_path, table):
    (timeline,) = read(write_export(tmp_path / "a.sqlite", annotated(), without=(table,))).timelines
    assert len(timeline) == (0 if table == "NVTX_EVENTS" else 3)
    assert timeline.device_totals.kernels == 3
    assert timeline.device_totals.syncs == (None if table == "RUNTIME" else 6)


def test_open_ranges_bad_text_and_gzip(tmp_path):
    path = write_export(tmp_path / "a.sqlite", annotated())
    execute(path, "UPDATE StringIds SET value = CAST(x'67ff' AS TEXT) WHERE value = 'gemm'")
    execute(path, "INSERT INTO NVTX_EVENTS VALUES (5, NULL, 59, 'step 9', NULL, 1, 0)")
    path.write_bytes(gzip.compress(path.read_bytes()))
    (timeline,) = read(path).timelines
    assert (len(timeline), list(timeline.totals["kernel"])) == (3, ["g\ufffd"])


def test_the_ranges_of_emit_nvtx_name_the_op(tmp_path):
    program = Program()
    for number in program.steps(2, name="step {}"):
        with program.span(f"aten::nonzero, seq = {number}, op_id = {number}, sizes = [[4]]"):
            program.copy("aten::nonzero", "DtoH", 4)
    (site,) = read(write_export(tmp_path / "a.sqlite", program)).timelines[0].call_sites
    assert (site.op, site.kind) == ("aten::nonzero", "host_sync")


def test_unusable_files_name_their_cause(tmp_path):
    empty = write_export(tmp_path / "a.sqlite", Program(), without=("RUNTIME", "KERNEL", "MEMCPY"))
    cut = write_export(tmp_path / "b.sqlite", training(200))
    cut.write_bytes(cut.read_bytes()[:20_000])
    other = tmp_path / "c.sqlite"
    execute(other, "CREATE TABLE people (name)")
    for path, cause in {empty: "no CUDA tables", cut: "cut off", other: "not an Nsight"}.items():
        with pytest.raises(StepprofError, match=cause):
            read(path)


@pytest.fixture
def report(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    (tmp_path / "run.nsys-rep").write_bytes(REPORT)
    return tmp_path / "run.nsys-rep"


def install_nsys(folder, script):
    (folder / "nsys").write_text(f"#!/bin/sh\nPATH=/bin:/usr/bin\n{script}\n")
    (folder / "nsys").chmod(0o755)


def test_a_report_without_nsys_gives_the_command(report):
    with pytest.raises(StepprofError, match=r"nsys export --type sqlite --output run\.sqlite "):
        read(report)


@pytest.mark.starts_process
def test_a_report_is_exported_where_nsys_is_installed(report, tmp_path):
    export = write_export(tmp_path / "made", annotated())
    install_nsys(tmp_path, f'[ "$1 $3" = "export sqlite" ] && [ -s "$6" ] && cp {export} "$5"')
    assert len(read(report).timelines[0]) == 3


@pytest.mark.starts_process
def test_a_failed_export_passes_the_reason_on(report, tmp_path):
    install_nsys(tmp_path, "echo 'Version is too new' >&2; exit 1")
    with pytest.raises(StepprofError, match="Version is too new"):
        read(report)
