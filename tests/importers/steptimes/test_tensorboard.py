"""Event files written by TensorBoard's own classes."""

from itertools import accumulate

import numpy as np
import pytest

from stepprof.importers import import_path
from tests.importers.steptimes.reading import (
    read,
    refusal,
    report,
    slow_steps,
    stalls,
    step_times,
    timeline,
)

pytest.importorskip("tensorboard")
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter
from tensorboard.util.tensor_util import make_tensor_proto

TIMES = step_times()


def write(path, scalars, as_tensor=None, start=1.7e9):
    """`scalars(step, seconds)` gives the tags and values of one step."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        writer = RecordWriter(file)
        writer.write(Event(wall_time=start, file_version="brain.Event:2").SerializeToString())
        for step, (seconds, end) in enumerate(zip(TIMES, accumulate(TIMES), strict=True), 1):
            for tag, value in scalars(step, seconds).items():
                event = Event(wall_time=start + end, step=step)
                if as_tensor:
                    event.summary.value.add(tag=tag, tensor=make_tensor_proto(as_tensor(value)))
                else:
                    event.summary.value.add(tag=tag, simple_value=value)
                writer.write(event.SerializeToString())
    return path.read_bytes()


def timed(step, seconds):
    return {"loss": 2.0, "perf/step_time": seconds * 1000, "eta_seconds": 9.0}


@pytest.mark.parametrize("as_tensor", [None, np.float32, np.float64])
def test_a_time_tag_is_used_in_the_unit_that_the_wall_clock_shows(tmp_path, as_tensor):
    steps = timeline(write(tmp_path / "events", timed, as_tensor))
    assert steps.numbers.tolist() == list(range(1, 121))
    assert steps.duration_s == pytest.approx(TIMES)
    assert steps.step_source == '"perf/step_time", in milliseconds'


def test_without_one_the_wall_clock_is_used_and_evaluations_are_marked(tmp_path):
    def scalars(step, _):
        return {"val/accuracy": 0.5, "loss": 2.0} if step % 40 == 0 else {"loss": 2.0}

    steps = timeline(write(tmp_path / "events", scalars))
    assert slow_steps(steps) == [steps.numbers[each.row] for each in steps.events] == [40, 80, 120]


def test_a_cut_is_noted_and_damage_is_refused(tmp_path):
    content = write(tmp_path / "events", timed)
    recording = read(content[:-70])
    assert len(recording.timelines[0]) == 119
    assert any("cut off" in note for note in recording.notes)
    assert "damaged" in refusal(content[:500] + bytes([content[500] ^ 1]) + content[501:])
    assert "no scalars" in refusal(write(tmp_path / "events", lambda *_: {}))


def test_a_folder_gives_the_training_run_in_order(tmp_path):
    write(tmp_path / "train/events.out.tfevents.1", timed)
    write(tmp_path / "train/events.out.tfevents.2", timed, start=1.8e9)
    write(tmp_path / "validation/events.out.tfevents.1", lambda *_: {"loss": 1.0})
    recording = import_path(str(tmp_path))
    assert recording.kind == "tensorboard"
    assert recording.timelines[0].duration_s == pytest.approx(TIMES * 2)


def test_a_validation_that_logs_more_often_than_training_is_still_the_pause(tmp_path):
    with (tmp_path / "events").open("wb") as file:
        writer, now, batches = RecordWriter(file), 1.7e9, 0
        for step in range(1, 551):
            scalars = [("train/loss", step, 0.1)]
            scalars += [("val/loss", batches + n, 0.025) for n in range(140 * (step % 100 == 0))]
            batches += len(scalars) - 1
            for tag, number, seconds in scalars:
                event = Event(wall_time=(now := now + seconds), step=number)
                event.summary.value.add(tag=tag, simple_value=2.0)
                writer.write(event.SerializeToString())
    assert stalls(report((tmp_path / "events").read_bytes())) == [("evaluation", 100)]
