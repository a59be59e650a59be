import struct
from pathlib import Path

import pytest

import stepprof
from stepprof.errors import StepprofError
from stepprof.recording import format
from stepprof.recording.reader import read_recording
from tests.recording.writing import FakeRun

STEPS = 12


def write(folder, steps=STEPS, **options):
    run = FakeRun(folder, **options)
    stack = run.stack(("train.py", 3, "main"))
    for _ in range(steps):
        run.step((stack, 0.01))
        run.writer.flush()  # So does capture, after each of a run's first steps.
    return run.finish()


def steps_in(path):
    try:
        return read_recording(path).timelines[0].duration_s.tolist()
    except StepprofError as error:
        assert "\n" not in str(error)
        return []


def test_a_file_cut_at_any_byte_gives_the_steps_before_the_cut(tmp_path):
    path = write(tmp_path)
    data, whole, counts = path.read_bytes(), steps_in(path), []
    for size in range(len(data) + 1):
        path.write_bytes(data[:size])
        steps = steps_in(path)
        assert steps == whole[: len(steps)]
        counts.append(len(steps))
    assert counts == sorted(counts) and set(counts) == set(range(STEPS + 1))


def test_a_flipped_byte_costs_no_step_and_changes_none(tmp_path):
    path = write(tmp_path)
    data, whole = path.read_bytes(), steps_in(path)
    batches = data.index(format.SYNC + bytes([format.BATCH]))
    # The two headers are most of the file, and their bytes are all alike to the reader.
    for at in [*range(40), *range(40, batches, 20), *range(batches, len(data))]:
        path.write_bytes(data[:at] + bytes([data[at] ^ 0xFF]) + data[at + 1 :])
        recording = read_recording(path)
        steps = recording.timelines[0].duration_s.tolist()
        assert steps == whole
        assert recording.notes == [f"The checksums in {path.name} repaired 1 damaged byte."]
        if at % 40 == 0:
            assert stepprof.analyze(path).steps.count == len(steps)


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    path = write(tmp_path)
    data = path.read_bytes()
    path.write_bytes(data[:8] + struct.pack("<H", format.VERSION + 1) + data[10:])
    with pytest.raises(StepprofError, match="upgrade stepprof"):
        stepprof.analyze(tmp_path)


def test_a_file_from_before_a_table_was_added_opens(tmp_path, monkeypatch):
    with monkeypatch.context() as older:
        older.delitem(format.TABLES, "device_events")
        write(tmp_path)
    assert stepprof.analyze(tmp_path).steps.count == STEPS


def test_a_file_that_is_no_recording_is_refused_or_left_out(tmp_path):
    (tmp_path / "junk.stepprof").write_bytes(b"\xf5\x9c" * 500)
    with pytest.raises(StepprofError, match="damaged"):
        stepprof.analyze(tmp_path)
    write(tmp_path)
    report = stepprof.analyze(tmp_path)
    assert report.steps.count == STEPS and "Left out" in report.notes[0]


def test_the_newest_run_is_the_one_that_started_last(tmp_path):
    write(tmp_path / "b", steps=3, started=2.0)
    write(tmp_path / "c", steps=5, started=1.0)
    assert stepprof.analyze(tmp_path).steps.count == 3
    assert stepprof.analyze(tmp_path / "c").steps.count == 5


def test_a_file_is_never_overwritten(tmp_path):
    write(tmp_path)
    with pytest.raises(FileExistsError):
        write(tmp_path)


def test_version_1_opens_whole():
    """Never rewrite this file: it stands for the recordings that users keep."""
    report = stepprof.analyze(Path(__file__).with_name("version-1"))
    timeline = report.recording.timelines[0]
    assert report.recording.notes == [] and timeline.finished
    assert report.steps.count == 40
    assert set(report.phases) == {"data", "forward", "backward", "optimizer", "other", "preview"}
    (collection,) = [finding for finding in report.findings if finding.cause == "gc"]
    assert (collection.period, collection.site.source) == (8, "gc.collect()")
    assert {"aten::item", "aten::rand", "aten::nonzero"} <= {op.op for op in report.suspects}
    assert report.steps.device_median_s > 0 and len(timeline.samples) and timeline.traces
    assert {"faults", "rss_bytes", "device_allocs", "device_lag_s"} <= set(timeline.counters)


@pytest.mark.parametrize("version", ["version-2", "version-3"])
def test_a_version_with_spans_opens_whole(version):
    """Never rewrite these files either. They were recorded on a simulated device."""
    folder = Path(__file__).with_name(version)
    report = stepprof.analyze(folder)
    timeline = report.recording.timelines[0]
    assert report.recording.notes == [] and timeline.finished
    assert report.steps.count == 40
    assert set(report.phases) == {"data", "forward", "backward", "optimizer", "other", "preview"}
    (collection,) = [finding for finding in report.findings if finding.cause == "gc"]
    assert (collection.period, collection.site.source) == (8, "gc.collect()")
    assert {"aten::item", "aten::rand", "aten::nonzero"} <= {op.op for op in report.suspects}
    assert report.steps.device_median_s > 0 and len(timeline.samples) and timeline.traces
    assert {"faults", "rss_bytes", "device_allocs", "device_lag_s"} <= set(timeline.counters)
    assert timeline.counters["evaluation_calls"].sum() == 6 and report.overhead > 0
    assert stepprof.analyze(folder, step_on="Linear").steps.count == 46


def test_version_3_s_raw_events_give_each_step_its_syncs_and_the_replay_its_pieces():
    timeline = stepprof.analyze(Path(__file__).with_name("version-3")).timeline
    (read,) = [n for n, site in enumerate(timeline.call_sites) if site.op == "aten::item"]
    reads = timeline.calls[timeline.calls["site"] == read]
    assert set(reads["row"]) >= set(range(1, 40)) and set(reads["count"]) == {1}
    assert {each.is_traced for each in timeline.sketches} == {False, True} and timeline.timed_steps
