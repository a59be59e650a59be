"""Damage costs no more than the batches that it touches, and one wrong byte costs nothing."""

import contextlib
import json
import random
import sys
import time
import zlib
from pathlib import Path

import numpy as np
import pytest

import stepprof
from stepprof.errors import NoStepsError, StepprofError
from stepprof.recording import format
from stepprof.recording.following import Process
from stepprof.recording.framing import find_records
from stepprof.recording.reader import newest_run, process_files, read_recording
from stepprof.recording.records import read_contents
from tests.recording.writing import FakeRun, new_writer
from tests.replay import store
from tests.replay.launching import launch
from tests.replay.scenarios import SCENARIOS

STEPS, STEPS_IN_BATCH, STEP_S = 600, 20, 0.025


@pytest.fixture
def path(tmp_path):
    """A plain loop, whose steps must be found from its calls. Batches end in the midst of steps."""
    run, noise = FakeRun(tmp_path), random.Random(0)
    run.writer.note("info", {"framework": "pytorch", "threads": 1})
    stacks = [run.stack(("train.py", line, "main", f"line({line})")) for line in range(4)]
    for count in range(4 * STEPS):
        kind, seconds = count % 4, STEP_S / 4 * noise.uniform(0.95, 1.05)
        run.spans.span(kind, run.now, run.now + seconds, stacks[kind])
        run.writer.row("samples", run.now + seconds / 2, stacks[kind], seconds, kind, 0)
        run.now += seconds
        if count % (4 * STEPS_IN_BATCH - 1) == 50:
            run.writer.flush()
        if count == 100:
            run.writer.note("info", {"threads": 2})
    return run.finish()


def records_of(data, kind=format.BATCH):
    return [each for each in find_records(data, format.PREAMBLE.size) if each.kind == kind]


def flipped(data, *places, bits=0xFF):
    data = bytearray(data)
    for at in places:
        data[at] ^= bits
    return bytes(data)


def spoiled(data, record):
    return flipped(data, record.end - 6, record.end - 9)


def everything_in(path):
    contents = read_contents(path)
    rows = {name: sorted(map(bytes, table)) for name, table in contents.tables.items()}
    return contents.header, rows, contents.notes, contents.damaged_bytes


@pytest.mark.parametrize("version", ["version-1", "version-2", "version-3"])
def test_one_wrong_byte_in_a_released_recording_is_repaired(tmp_path, version):
    original = Path(__file__).with_name(version) / "rank0.stepprof"
    data, whole, chance = original.read_bytes(), everything_in(original), random.Random(0)
    by_kind = {each.kind: each.start for each in find_records(data, format.PREAMBLE.size)}
    places = [*range(format.PREAMBLE.size), *chance.sample(range(len(data)), 40), len(data) - 1]
    places += [start + at for start in by_kind.values() for at in range(format.RECORD.size)]
    path = tmp_path / "renamed"
    for at in places:
        path.write_bytes(flipped(data, at, bits=chance.randrange(4, 256)))
        assert everything_in(path) == whole, at
    path.write_bytes(flipped(data, 0))
    assert stepprof.analyze(path).notes[0] == "The checksums in renamed repaired 1 damaged byte."


def test_a_lost_batch_costs_only_its_steps_and_leaves_no_stall(path):
    data, (whole,) = path.read_bytes(), read_recording(path).timelines
    for record in records_of(data):
        path.write_bytes(spoiled(data, record))
        report = stepprof.analyze(path)
        timeline = report.timeline
        assert STEPS - STEPS_IN_BATCH - 2 <= len(timeline) < STEPS
        assert set(timeline.duration_s) <= set(whole.duration_s)
        assert {each.pattern for each in report.findings} == {"every_step"}  # It loads slowly.
        assert report.slow_steps == []
        assert (timeline.framework, timeline.settings) == (whole.framework, whole.settings)
        assert sorted(timeline.stacks) == sorted(whole.stacks)
        assert "are damaged or cut off" in report.notes[0]


def test_the_note_says_where_steps_are_missing_and_the_numbers_go_on(path):
    data = path.read_bytes()
    path.write_bytes(spoiled(data, records_of(data)[5]))
    report = stepprof.analyze(path)
    assert "The steps after step 90 are missing, 0.52 s in all" in report.notes[0]
    assert report.timeline.numbers[-1] == STEPS - 1


def test_a_zeroed_block_costs_only_its_batches(path):
    data = path.read_bytes()
    for first in range(0, len(data) - 4096, 2048):
        path.write_bytes(data[:first] + bytes(4096) + data[first + 4096 :])
        touched = sum(first < each.end and each.start < first + 4096 for each in records_of(data))
        (timeline,) = read_recording(path).timelines
        assert len(timeline) >= STEPS - touched * STEPS_IN_BATCH - 2
        assert timeline.duration_s.max() < 1.1 * STEP_S


def test_a_lost_record_without_spans_costs_no_step(path):
    data = path.read_bytes()
    worker = new_writer()
    worker.reopen(str(path))
    worker.row("frozen", 1.0, 1.0)
    worker.flush()
    worker.close()
    batch, middle = path.read_bytes()[len(data) :], records_of(data)[9].end
    for damaged in (
        data[:middle] + flipped(batch, -2, -5) + data[middle:],
        spoiled(data, records_of(data, format.REPEAT)[0]),
    ):
        path.write_bytes(damaged)
        report = stepprof.analyze(path)
        assert report.steps.count == STEPS and report.notes[0].endswith("and were skipped.")


def test_a_follower_gets_the_same_steps_past_a_lost_batch(path):
    data = path.read_bytes()
    batches = records_of(data)
    data = spoiled(spoiled(data, batches[0]), batches[-4])
    path.write_bytes(data[: batches[0].start])
    process = Process(path, window=200)
    with path.open("ab", buffering=0) as growing:
        for at in range(batches[0].start, len(data), 700):
            growing.write(data[at : at + 700])
            process.update()
    (whole,) = read_recording(path).timelines
    assert process.count == len(whole)
    assert process.timeline.numbers[-200:].tolist() == whole.numbers[-200:].tolist()
    assert process.timeline.duration_s.max() < 1.1 * STEP_S


def write_stalling_loop(folder, counted_steps_in_turn=1):
    """Every tenth step takes ten times as long, so a gap's time says little about its steps."""
    run = FakeRun(folder)
    stacks = [run.stack(("train.py", line, "main", f"line({line})")) for line in range(4)]
    for step in range(120):
        run.writer.row("step_counts", run.now, step * counted_steps_in_turn)
        for kind, stack in enumerate(stacks):
            seconds = STEP_S / 4 + (9 * STEP_S if (step % 10, kind) == (9, 0) else 0)
            run.spans.span(kind, run.now, run.now + seconds, stack)
            run.writer.row("samples", run.now + seconds / 2, stack, seconds, kind, 0)
            run.now += seconds
        if step % 7 == 6:
            run.writer.flush()
    return run.finish()


def numbers_by_start(timeline):
    return dict(zip(timeline.start_s.tolist(), timeline.numbers.tolist(), strict=True))


def test_a_period_is_kept_across_a_lost_batch(tmp_path):
    path = write_stalling_loop(tmp_path)
    data, (whole,) = path.read_bytes(), read_recording(path).timelines
    for record in records_of(data):
        path.write_bytes(spoiled(data, record))
        report = stepprof.analyze(path)
        assert numbers_by_start(report.timeline).items() < numbers_by_start(whole).items()
        assert [(f.pattern, f.period) for f in report.findings if f.is_spike] == [("periodic", 10)]
        assert "may be off" not in report.notes[0]


def test_a_count_of_other_steps_is_not_believed(tmp_path):
    path = write_stalling_loop(tmp_path, counted_steps_in_turn=4)
    data = path.read_bytes()
    path.write_bytes(spoiled(data, records_of(data)[8]))
    report = stepprof.analyze(path)
    assert report.timeline.numbers[-1] < 130
    assert "the numbers of later steps, and any period, may be off" in report.notes[0]


def test_a_real_run_keeps_its_step_numbers_whichever_batch_is_lost(tmp_path):
    pytest.importorskip("torch")
    launch(SCENARIOS["loops/accumulation"], [sys.executable], tmp_path)
    (path,) = process_files(newest_run(tmp_path / "runs"))
    data, (whole,) = path.read_bytes(), read_recording(path).timelines
    for record in records_of(data):
        path.write_bytes(spoiled(data, record))
        (timeline,) = read_recording(path).timelines
        rows = whole.rows_at(timeline.start_s + timeline.duration_s / 2)
        assert timeline.numbers.tolist() == whole.numbers[rows].tolist()


def spoil_each_batch_with(note, name, folder):
    """The repeats are taken out first, since the first releases wrote none."""
    (path,) = store.unpack(name, folder).iterdir()
    data = path.read_bytes()
    for record in reversed(records_of(data, format.REPEAT)):
        data = data[: record.start] + data[record.end :]
    for record in records_of(data):
        if f'["{note}",'.encode() in zlib.decompress(record.payload):
            path.write_bytes(spoiled(data, record))
            yield path


def test_steps_with_calls_whose_notes_were_lost_are_left_out(tmp_path):
    (whole,) = read_recording(store.unpack("modules/reentrant", tmp_path)).timelines
    said = []
    for path in spoil_each_batch_with("call", "modules/reentrant", tmp_path):
        try:
            report = stepprof.analyze(path)
        except StepprofError as error:
            said.append(str(error))
            continue
        said.append(report.notes[0])
        assert [each for each in report.findings if each.is_spike] == []
        assert report.timeline.duration_s.max() <= whole.duration_s.max()
    assert any("were lost too, so each step with such a call is left out" in each for each in said)


def test_a_lost_frame_does_not_move_the_blame_to_its_caller(tmp_path):
    (stall,) = stepprof.analyze(store.unpack("host/logging", tmp_path)).findings[:1]
    blamed = set()
    for path in spoil_each_batch_with("frame", "host/logging", tmp_path):
        with contextlib.suppress(NoStepsError):  # The batch may have held the calls' notes too.
            blamed |= {each.site for each in stepprof.analyze(path).findings if each.is_spike}
    assert blamed == {stall.site, None}


def test_a_repair_that_zlib_does_not_confirm_is_not_made(path):
    data = path.read_bytes()
    record = records_of(data)[5]
    # The checksum fits a payload that is one byte away, and that payload is wrong as well.
    decoy = flipped(record.payload, -1)
    opening = format.RECORD.pack(
        format.SYNC, record.kind, len(decoy), zlib.crc32(decoy, record.kind)
    )
    path.write_bytes(data[: record.start] + opening + flipped(decoy, 30) + data[record.end :])
    contents = read_contents(path)
    assert (contents.repaired_bytes, contents.damaged_bytes) == (0, record.end - record.start)


@pytest.mark.parametrize("length", [0, 300, 1_000_000, 2**32 - 1])
def test_a_file_full_of_false_records_is_read_quickly(path, length):
    false = format.RECORD.pack(format.SYNC, format.BATCH, length, 12345)
    path.write_bytes(path.read_bytes() + false * 200_000)
    began = time.process_time()
    assert len(read_recording(path).timelines[0]) == STEPS
    assert time.process_time() - began < 10


def test_a_later_release_s_format_is_not_taken_for_damage(tmp_path):
    header = json.dumps({"stepprof": "999.0"}).encode()
    record = format.RECORD.pack(format.SYNC, format.HEADER, len(header), zlib.crc32(header, 1))
    (tmp_path / "a.stepprof").write_bytes(format.PREAMBLE.pack(format.MAGIC, 9) + record + header)
    with pytest.raises(StepprofError, match="upgrade stepprof"):
        stepprof.analyze(tmp_path)


def test_format_1_s_corrections_are_applied(tmp_path):
    original = Path(__file__).with_name("version-1") / "rank0.stepprof"
    (before,) = read_recording(original).timelines
    path, writer, starts = tmp_path / original.name, new_writer(), before.start_s.tolist()
    path.write_bytes(original.read_bytes())
    writer.reopen(str(path))
    writer.note("drop", starts[5])
    writer.note("join", starts[10], starts[13])
    writer.note("number", starts[20] + 1e-6, 5001)
    writer.flush()
    writer.close()
    (after,) = read_recording(path).timelines
    assert after.start_s.tolist() == starts[5:11] + starts[13:]
    assert after.duration_s[5] == pytest.approx(before.duration_s[10:13].sum())
    assert after.numbers[-20:].tolist() == list(range(5001, 5021))
    followed = Process(path, window=10)
    assert followed.count == len(after) and np.array_equal(
        followed.timeline.numbers, after.numbers[-10:]
    )
