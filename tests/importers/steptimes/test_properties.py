import contextlib
import json
from datetime import datetime, timedelta
from itertools import accumulate

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stepprof.errors import StepprofError
from tests.importers.steptimes.reading import read, timeline

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=120)
# In tenths of a millisecond, so that every format writes them exactly.
durations = st.lists(st.integers(1, 10**6).map(lambda n: n / 1e4), min_size=5, max_size=40)
firsts, strides = st.integers(0, 10**6), st.sampled_from([1, 10, 200])


@seeded
@given(
    durations,
    firsts,
    strides,
    st.sampled_from([(",", "."), (";", "."), (";", ","), ("\t", "."), ("\t", ","), ("|", ".")]),
    st.permutations(range(3)),
    st.sampled_from(["\n", "\r\n", "\n\n"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_a_table_gives_back_what_was_written(times, first, stride, marks, order, end, encoding):
    delimiter, point = marks
    numbers = [first + stride * row for row in range(len(times))]
    rows = [["step", "step_time", "loss"]]
    rows += [[str(n), f"{s:.4f}", "2.50"] for n, s in zip(numbers, times, strict=True)]
    text = "".join(delimiter.join(row[i] for i in order) + end for row in rows).replace(".", point)
    steps = timeline(text.encode(encoding))
    assert (steps.numbers.tolist(), steps.duration_s.tolist()) == (numbers, times)


@seeded
@given(
    durations,
    st.sampled_from(["step", "iter", "Iteration", "global_step"]),
    st.sampled_from(["step_time", "dt", "batch time", "iter time"]),
    st.sampled_from([" ", ": ", "=", ":"]),
    st.sampled_from([" ", ", ", " | ", "\t", " - "]),
    st.permutations(["counter", "timer", "loss", "lr", "data_time", "eta"]),
)
def test_a_log_gives_back_what_was_written(times, counter, timer, equals, between, order):
    def line(step, seconds):
        fields = {"counter": (counter, step), "timer": (timer, f"{seconds * 1000:.1f}ms")}
        fields |= {"loss": ("loss", 2.5), "lr": ("lr", 1e-5), "eta": ("eta", "1:02:03")}
        fields["data_time"] = ("data_time", "0.01ms")
        return between.join(f"{fields[key][0]}{equals}{fields[key][1]}" for key in order)

    steps = timeline([line(step, seconds) for step, seconds in enumerate(times, 1)])
    assert steps.numbers.tolist() == list(range(1, len(times) + 1))
    assert steps.duration_s == pytest.approx(times)


@seeded
@given(
    st.lists(st.integers(1, 3 * 3600 * 10**4).map(lambda n: n / 1e4 + 10), min_size=3, max_size=40),
    st.datetimes(datetime(2001, 1, 1), datetime(2040, 1, 1)),
    st.sampled_from(["%F %T.%f", "%d/%m/%Y %T.%f", "%m/%d/%y %T.%f", "%b %d %T.%f", "%T.%f"]),
    strides,
)
def test_timestamps_give_back_the_time_between_lines(gaps, start, layout, stride):
    moments = [start + timedelta(seconds=total) for total in accumulate([0, *gaps])]
    steps = timeline([f"{at:{layout}} step {stride * n} loss 1" for n, at in enumerate(moments)])
    assert steps.duration_s * stride == pytest.approx(gaps, abs=1e-3)


SAMPLES = [
    "step,time,data_time\n" + "".join(f"{n},0.2{n % 7},0.01\n" for n in range(12)),
    "".join(json.dumps({"step": n, "ts": 1.7e9 + n * 1.5}) + "\n" for n in range(12)),
    json.dumps([{"iter": n, "ms": 20 + n % 3} for n in range(12)]),
    "".join(f"03/01 10:00:{2 * n:02d} Epoch [1][{n}/12] time: 2.0{n % 3}\n" for n in range(12)),
]
edits = st.tuples(
    st.integers(0, 600), st.integers(0, 30), st.text('0123456789.,;:-/e"[]{}\n\t ms\0', max_size=8)
)


@settings(seeded, max_examples=400)
@given(st.sampled_from(SAMPLES), st.lists(edits, max_size=4))
def test_a_damaged_file_is_refused_or_gives_a_sound_timeline(text, changes):
    for at, removed, added in changes:
        text = text[:at] + added + text[at + removed :]
    timelines = []
    with contextlib.suppress(StepprofError):
        timelines = read(text).timelines
    for steps in timelines:
        assert len(steps.numbers) == len(steps.start_s) == len(steps) > 0
        assert np.isfinite(steps.duration_s).all() and (steps.duration_s >= 0).all()
        assert np.isfinite(steps.start_s).all() and (np.diff(steps.start_s) >= 0).all()
        assert all(0 <= event.row < len(steps) for event in steps.events)
