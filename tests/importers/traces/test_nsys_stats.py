"""The tables of nsys stats, in each generation and as people paste them."""

import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from stepprof.errors import StepprofError
from stepprof.importers import nsys_stats
from stepprof.importers.source import open_source
from stepprof.recording.model import OUTSIDE, DeviceTotals
from tests.importers.traces.programs import calls_of, read

# The heading, then the columns for the count, the total and the mean.
GENERATIONS = {
    2019: ("Generating CUDA API Statistics...", "Calls", "Total Time", "Average"),
    2020: (
        "Exporting [/x/sum.py r.sqlite] to console...",
        "Num Calls",
        "Total Time (ns)",
        "Average",
    ),
    2024: (" ** Summary (cuda_sum):", "Num Calls", "Total Time (ns)", "Avg (ns)"),
}
API = {"cudaLaunchKernel": 12000, "cudaStreamSynchronize": 1500, "cudaMalloc_v3020": 7}
KERNELS = {"void gemv<int, 128, 16, 2, 2, 4, 4, 1, false>(float*, int)": 11000, "sgemm_128x64": 900}
COPIES = {"[CUDA memcpy Device-to-Host]": 1200, "[CUDA memcpy HtoD]": 300}
EXPECTED = DeviceTotals(11900, 1500, 7, 1200, 300)


def table(counts, generation=2024, count=None, name="Name", locale=("", "."), mean=1234.5):
    def show(value, digits=0):
        return f"{value:_.{digits}f}".replace(".", locale[1]).replace("_", locale[0])

    _, calls, total, average = GENERATIONS[generation]
    rows = [["Time (%)", total, count or calls, average, "Minimum", "Maximum", name]]
    for label, n in counts.items():
        figures = [show(100 * n / sum(counts.values()), 1), show(n * mean), show(n), show(mean, 1)]
        rows.append([*figures, show(1000), show(2000), label])
    return rows


def as_text(tables, generation=2024, between="\n", gap="  "):
    heading = GENERATIONS[generation][0]
    return "".join(
        f"{heading}\n{between.join(gap.join(row) for row in rows)}\n\nSKIPPED: r has no data.\n"
        for rows in tables
    )


def all_tables(generation=2024, api=API, **options):
    return [
        table({"poll": 40, "futex": 3}, generation, **options),
        table(api, generation, **options),
        table(KERNELS, generation, "Instances", **options),
        table(COPIES, generation, "Operations", "Operation", **options),
        table({"forward": 5}, generation, "Instances", "Range", **options),
    ]


def read_text(folder, text):
    (folder / "stats").write_bytes(text.encode())
    return read(folder / "stats")


@settings(derandomize=True, deadline=None, max_examples=80)
@given(
    st.sampled_from(list(GENERATIONS)),
    st.sampled_from([("", "."), (",", "."), (".", ","), ("", ","), ("\u202f", ",")]),
    st.sampled_from(["\n", "\r\n", "\n\n", " "]),
    st.sampled_from([" ", "     ", " \u00a0"]),
    st.integers(1, 10**9),
)
def test_any_generation_locale_and_paste(tmp_path_factory, generation, locale, between, gap, n):
    tables = all_tables(generation, API | {"cudaEventQuery": n}, locale=locale)
    recording = read_text(tmp_path_factory.mktemp("s"), as_text(tables, generation, between, gap))
    (timeline,) = recording.timelines
    assert (timeline.device_totals, recording.notes) == (EXPECTED, [])
    assert timeline.totals["cuda_call"]["cudaEventQuery"] == approx((n, n * 1234.5e-9), rel=1e-3)
    assert list(timeline.totals["kernel"]) == list(KERNELS)


@pytest.mark.parametrize(
    ("delimiter", "decimal"), [(",", "."), (";", ","), ("\t", "."), ("|", ".")]
)
def test_delimited_tables_with_a_title_and_empty_rows(tmp_path, delimiter, decimal):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter)
    writer.writerow(["\ufeffMy profile"])
    for rows in all_tables(locale=("", decimal)):
        writer.writerows([*rows, [""] * 7])
    assert read_text(tmp_path, text.getvalue()).timelines[0].device_totals == EXPECTED


def test_totals_become_calls_outside_any_step(tmp_path):
    sizes = "Total (MB)  Count  Avg (MB)  Operation\n 2.400  1200  0.002  [CUDA memcpy DtoH]\n"
    (timeline,) = read_text(tmp_path, as_text(all_tables()) + sizes).timelines
    assert (len(timeline), set(timeline.calls["row"])) == (0, {OUTSIDE})
    assert calls_of(timeline, direction="to_host")["bytes"] == approx([2.4e6])
    assert calls_of(timeline, op="cudaMalloc", kind="allocator")["count"] == [7]
    syncs = calls_of(timeline, kind="host_sync")
    assert syncs["waited_s"] == syncs["seconds"]


def test_the_unit_in_the_heading_is_used(tmp_path):
    text = as_text([table(API)]).replace("(ns)", "(ms)")
    assert read_text(tmp_path, text).timelines[0].totals["cuda_call"][
        "cudaMalloc"
    ].seconds == approx(7 * 1.2345, rel=1e-3)


def test_a_cut_off_table_leaves_unknown_what_it_lacks(tmp_path):
    text = as_text([table(API)])
    recording = read_text(tmp_path, text[: text.index("cudaStreamSynchronize") - 9])
    assert recording.timelines[0].device_totals == DeviceTotals(kernels=12000)
    assert "cut off" in recording.notes[0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (as_text([table(API), table({"cudaFree": 2})]), "two different CUDA API tables"),
        (as_text([table({"poll": 3})]), "no CUDA calls"),
        (as_text([table(API)]).replace("  1500  ", "  15  "), "not the count times the mean"),
        (as_text([table(API)]).replace("  1500  ", "  "), "does not fit"),
        (as_text([table(API)], between=" ").replace("Kernel ", "Kernel"), "does not fit"),
    ],
    ids=["two runs", "no cuda", "wrong figure", "lost figure", "rows stuck together"],
)
def test_what_would_be_misread_is_refused(tmp_path, text, cause):
    with pytest.raises(StepprofError, match=cause):
        read_text(tmp_path, text)


def test_a_training_table_with_like_columns_is_not_claimed(tmp_path):
    (tmp_path / "log.csv").write_text("name,count,time,total,min,max\nrun,1,0.5,0.5,0.1,0.9\n")
    with open_source(tmp_path / "log.csv") as source:
        assert not nsys_stats.recognises(source)


def test_a_report_of_another_shape_is_passed_over(tmp_path):
    other = "Processing [r] with [um_sum.py]...\n Address  HtoD  DtoH\n 1234  5.0  6.0\n"
    text = as_text([table(API)]).replace("SKIPPED: r has no data.", other)
    assert read_text(tmp_path, text).timelines[0].device_totals.syncs == 1500
