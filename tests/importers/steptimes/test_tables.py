import gzip
import json
from itertools import accumulate

import pytest

from stepprof import analyze
from tests.importers.steptimes.reading import read, refusal, slow_steps, step_times, timeline

TIMES = step_times()
ROWS = list(enumerate(TIMES, 1))
CLEAN = "step,step_time,loss\n" + "".join(f"{n},{s:.4f},2.5\n" for n, s in ROWS)
SEMICOLONS = CLEAN.replace(",", ";")
RECORDS = [{"step": n, "step_time": s, "loss": 2.5} for n, s in ROWS]


def table(header, row):
    return [*header.splitlines(), *(row.format(n=n, s=s, ms=s * 1000) for n, s in ROWS)]


SAME_AS_CLEAN = {
    "clean": CLEAN,
    "gzip": gzip.compress(CLEAN.encode()),
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": SEMICOLONS,
    "decimal commas": SEMICOLONS.replace(".", ","),
    "quoted decimal commas": CLEAN.replace(".", "_").replace(",", '","').replace("_t", "-t")
    .replace("_", ",").replace("\n", '"\n"').join('""')[:-2],
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "UTF-16": CLEAN.encode("utf-16"),
    "Windows-1252": "\n".join(["step,time (µs)", *(f"{n},{s * 1e6:.0f}" for n, s in ROWS), ""])
    .encode("cp1252"),
    "Windows-1252, unit in the cells":
    "\n".join(["step,time", *(f"{n},{s * 1e6:.0f} µs" for n, s in ROWS), ""]).encode("cp1252"),
    "title rows": "Step time report,,\nRun,42,\n\n" + CLEAN,
    "sep line": "sep=;\n" + SEMICOLONS,
    "empty rows": CLEAN.replace("\n", "\n\n,,\n"),
    "comments": "# made by train.py\n" + CLEAN.replace("\n7,", "\n# resumed\n7,"),
    "repeated header": CLEAN.replace("\n7,", "\nstep,step_time,loss\n7,"),
    "total row": CLEAN + "Total,41.2,\n",
    "no final newline": CLEAN[:-1],
    "cut in a row": CLEAN + "121,0.2",
    "cut in the last cell": "\n".join([*table("step,ms", "{n},{ms:.1f}"), "121,2"]),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "spaces": CLEAN.replace(",", " , "),
    "newest first": [CLEAN.splitlines()[0], *CLEAN.splitlines()[:0:-1]],
    "unit in the name": table("Iteration,Step Time (ms)", "{n},{ms:.1f}"),
    "unit in the cells": table("step,time", "{n},{ms:.1f} ms"),
    "units row": table("step,time\n,ms", "{n},{ms:.1f}"),
    "thousands": table("step,duration_ms", '{n},"{ms:,.1f}"'),
    "no header": table("", "{n},{s}"),
    "aligned": table("step   time (ms)   loss", "{n:4d}  {ms:9.1f}   2.5"),
    "savetxt": table("# step time", "{n:e} {s:e}"),
    "markdown": table("| step | time |\n|---|---|", "| {n} | {s} |"),
    "other times": table("eta,data_time,fwd_time,iter,time,avg_time", "9,0,0.1,{n},{s},0.3"),
    "a chart's export": table("Step,a - time__MIN,a - time,a - time__MAX", "{n},0.1,{s},9"),
    "json lines": [json.dumps(record) for record in RECORDS],
    "json lines, cut": "\n".join(map(json.dumps, RECORDS)) + '\n{"step": 121, "step_time": 0.2',
    "json, nested": table("", '{{"step": {n}, "perf": {{"stepTimeMs": {ms:.1f}}}, "a": NaN}}'),
    "json array": json.dumps(RECORDS, indent=2),
    "json array, cut": json.dumps([*RECORDS, RECORDS[0]])[:-12],
    "json history": json.dumps({"best": None, "log_history": RECORDS}, indent=1),
    "json columns": json.dumps({"step": list(range(1, 121)), "time": TIMES}),
    "json messages": table("", '{{"level": "info", "message": "step {n} time {s}s"}}'),
}  # fmt: skip


@pytest.mark.parametrize("name", SAME_AS_CLEAN)
def test_a_file_as_people_save_it_reads_as_a_clean_one(name):
    steps = timeline(SAME_AS_CLEAN[name])
    assert steps.numbers.tolist() == list(range(1, 121))
    assert steps.duration_s == pytest.approx(TIMES)


@pytest.mark.parametrize(
    "content",
    [
        table("", "{s}"),
        table("step_time", "{s}"),
        table("# seconds", "{s}"),
        table("", "{ms:.1f}ms"),
        [f"{s:.4f}".replace(".", ",") for s in TIMES],
        json.dumps(TIMES),
        json.dumps(TIMES, indent=1),
        json.dumps({"step_times": TIMES}),
        " ".join(map(str, TIMES)),
        ", ".join(map(str, TIMES)),
    ],
    ids=range(10),
)
def test_bare_times_are_numbered_from_zero(content):
    steps = timeline(content)
    assert steps.numbers.tolist() == list(range(120))
    assert steps.duration_s == pytest.approx(TIMES)


def test_an_assumed_unit_is_noted_and_can_be_given():
    assert any("seconds were assumed" in note for note in read(["250", "260", "240"]).notes)
    assert timeline(["250", "260", "240"], unit="ms").duration_s.tolist() == [0.25, 0.26, 0.24]
    assert "--unit" in refusal(CLEAN, unit="furlongs")


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("step,elapsed", "{n},{total:.4f}"),
        ("step,time", "{n},{total:.4f}"),
        ("step,timestamp", "{n},{unix_ms:.1f}"),
        ("Wall time,Step,Value", "{unix:.4f},{n},2.5"),
        ("", "{unix:.4f},{n},2.5"),
        ("step,when", "{n},2024-03-01T10:00:{total:07.4f}+01:00"),
        ("step,date", "{n},{days:.12f}"),
    ],
)
def test_clock_columns(header, row):
    lines = [
        row.format(n=n, total=t, unix=1.7e9 + t, unix_ms=1.7e12 + t * 1e3, days=45e3 + t / 86400)
        for n, t in enumerate(accumulate(TIMES), 1)
    ]
    steps = timeline([header, *lines])
    assert steps.numbers.tolist() == list(range(2, 121))
    assert steps.duration_s == pytest.approx(TIMES[1:], abs=1e-4)


def test_start_times_belong_to_the_step_that_follows():
    starts = enumerate(accumulate([0, *TIMES]), 1)
    steps = timeline(["step,start_time", *(f"{n},{1.7e9 + t}" for n, t in starts)])
    assert slow_steps(steps) == [40, 80, 120]


def test_starts_and_ends_time_every_row():
    spans = zip(ROWS, accumulate(TIMES), strict=True)
    steps = timeline(["step,start,end", *(f"{n},{t - s},{t}" for (n, s), t in spans)])
    assert steps.duration_s == pytest.approx(TIMES)


def test_a_steady_drift_is_not_a_running_total():
    times = [0.5 + n / 1000 for n in range(500)]
    assert timeline(list(map(str, times))).duration_s.tolist() == times


def test_without_step_numbers_a_slower_clock_does_not_replace_the_field():
    steps = timeline(["timestamp,step_time", *(f"{1.7e9 + 2.5 * n},{s}" for n, s in ROWS)])
    assert steps.duration_s.tolist() == TIMES


def test_a_stall_outside_the_timed_block_is_found_by_the_clock():
    ends = enumerate(accumulate(TIMES), 1)
    steps = timeline(["step,step_time,timestamp", *(f"{n},0.24,{1.7e9 + t}" for n, t in ends)])
    assert (len(steps), slow_steps(steps)) == (120, [40, 80, 120])


def test_rows_of_evaluation_results_become_events():
    lines = ["step,step_time,val_loss"]
    for n, s in ROWS:
        lines += [f"{n},,0.3"] * (n % 40 == 0) + [f"{n},{s},"]
    steps = timeline(lines)
    assert len(steps) == 120
    assert [(event.row, event.kind) for event in steps.events] == [
        (row, "evaluation") for row in (39, 79, 119)
    ]


def test_rows_of_another_split_are_not_steps():
    lines = [*table("mode,iter,time", "train,{n},{s}"), "val,1,9.0", "train,121,0.25"]
    steps = timeline(lines)
    assert (len(steps), [event.row for event in steps.events]) == (121, [120])


def test_a_rank_column_gives_timelines():
    lines = ["rank,step,time", *(f"{rank},{n},{s + rank}" for n, s in ROWS for rank in (0, 1))]
    assert [(each.rank, len(each)) for each in read(lines).timelines] == [(0, 120), (1, 120)]


@pytest.mark.parametrize("missing", ["", "NaN", "N/A", "null", "inf"])
def test_a_missing_time_is_left_out_with_a_note(missing):
    recording = read(CLEAN.replace(f"\n7,{TIMES[6]:.4f}", f"\n7,{missing}"))
    assert 7 not in recording.timelines[0].numbers
    assert any("line 8" in note for note in recording.notes)


def test_a_column_is_chosen_by_name_or_place():
    two = table("step,gpu_time,cpu_time", "{n},{s},0.1")
    assert '"gpu_time", "cpu_time"' in refusal(two)
    assert timeline(two, column="GPU time").duration_s.tolist() == TIMES
    assert timeline(table("", "{n},2.5,{s}"), column="3").duration_s.tolist() == TIMES


REFUSED = {
    "is empty": "\n\n",
    "no rows": "step,time\n",
    "--column": table("step,loss", "{n},{s}"),
    '"column 2", "column 3"': table("", "{n},2.5,{s}"),
    'line 8: "0.2x"': CLEAN.replace(f"\n7,{TIMES[6]:.4f}", "\n7,0.2x"),
    "line 8: a step cannot take": CLEAN.replace("\n7,", "\n7,-"),
    "thousands or decimals": ["1,234", "1,250", "1,199"],
    "Quote any number": CLEAN.replace(".", ","),
    "other columns": CLEAN + "step,loss,step_time\n1,2.5,0.25\n",
    "has no unit": ["step,time", "1,250 ms", "2,0.25"],
    "only zeros": ["0", "0", "0"],
    "not step times": table("", "{n}"),
    "nested past the limit": '{"a":' * 5000 + "1" + "}" * 5000,
    "limit of 100 levels": "[" * 100_000,
    "not valid JSON": '[{"time": 1}, {"time" 2}, {"time": 3}]',
    "no list of steps": '{"name": "config"}',
    "binary": bytes(range(128, 256)) * 50,
    "workbook": b"PK\x03\x04" + bytes(100),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_is_ambiguous_or_unreadable_is_refused(message):
    assert message in refusal(REFUSED[message])


def test_a_summary_in_the_last_row_is_no_step_time():
    rows = [f"{n},{1.7e9 + n / 4}," for n in range(1, 50)]
    assert len(timeline(["step,_timestamp,steps_per_second", *rows, "50,,3.4"])) == 48
    history = [{"step": n, "loss": 2.0} for n in range(9)] + [{"step": 9, "train_runtime": 81.5}]
    assert "--column" in refusal(json.dumps({"log_history": history}))


def test_a_part_of_the_step_is_no_step_time():
    assert "--column" in refusal(["step,h2d_ms,forward_ms", "1,2.5,9.5", "2,2.4,9.7", "3,2.6,9.1"])


def test_a_runs_name_says_nothing_of_its_column():
    rows = [f"{n},{s * 1000:.1f}" for n, s in enumerate(step_times())]
    steps = timeline(["Step,lr-test-3 - perf/step_ms", *rows])
    assert steps.duration_s == pytest.approx(step_times())


@pytest.mark.parametrize("key", ["step_time", "time"])
def test_several_runs_in_one_table_are_refused(key):
    times = list(enumerate(step_times()))
    wide = [f"Step,base - {key},fast-run-2 - {key}", *(f"{n},{s},{s / 2}" for n, s in times)]
    assert "Choose one" in refusal(wide)
    assert timeline(wide, column=f"base - {key}").duration_s.tolist() == step_times()
    long = [f"run,step,{key}", *(f"{run},{n},{s}" for n, s in times for run in "ab")]
    assert "several runs" in refusal(long)


def test_json_that_is_keyed_by_row_or_by_step():
    times = dict(enumerate(step_times(), 1))
    rows = {n: {"step_time": s} for n, s in times.items()}
    for document in (times, rows, {"loss": dict.fromkeys(times, 2.0), "step_time": times}):
        steps = timeline(json.dumps(document))
        assert dict(zip(steps.numbers, steps.duration_s, strict=True)) == times


@pytest.mark.parametrize("name", ["optimizer_ms", "eval time (ms)", "forward_ms"])
def test_any_chosen_column_has_the_unit_in_its_name(name):
    steps = timeline(table(f"step,{name}", "{n},{ms:.1f}"), column=name)
    assert steps.duration_s == pytest.approx(TIMES)


def test_a_saved_report_is_no_source():
    saved = {"schema": 1, "findings": [{"lost_s": 3.5}, {"lost_s": 1.5}]}
    assert "own result" in refusal(json.dumps(saved, indent=2))


def test_a_sequence_may_have_a_unit_too():
    assert analyze([250, 260, 240], unit="ms").steps.total_s == pytest.approx(0.75)
