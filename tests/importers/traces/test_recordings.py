"""Real traces from real GPUs, against independently counted answers."""

import json
from functools import cache

import numpy as np
import pytest
from pytest import approx

from stepprof.analysis.analyze import analyze_recording
from stepprof.api.sources import load
from stepprof.errors import StepprofError
from tests.importers.traces.programs import calls_of


@cache
def analysed(path):
    report = analyze_recording(load(path))
    return report.recording.timelines[0], json.loads(json.dumps(report.to_dict(), allow_nan=False))


def each(recordings, kind):
    entries = json.loads((recordings / "MANIFEST.json").read_text())
    found = [e for e in entries if e["kind"].replace("-", "_").startswith(kind)]
    assert found
    return [(recordings / entry["file"], entry["facts"]) for entry in found]


def syncs(counts):
    return sum(count for name, count in counts.items() if name.endswith("Synchronize"))


def check_device(report, totals):
    device = report["device"]
    assert (device["kernels"], device["syncs"]) == (totals["kernels"], syncs(totals))
    assert device["allocations"] == totals["cudaMalloc"]
    assert device["copies_to_host"] == totals["memcpy_DtoH"]


def test_traces(recordings):
    for path, facts in each(recordings, "kineto_trace"):
        timeline, report = analysed(path)
        check_device(report, facts["totals"])
        assert 100 * report["device"]["idle_fraction"] == approx(facts["gpu_idle_pct"], abs=0.006)
        assert (timeline.device, timeline.rank) == (facts["gpu"] or "GPU", facts["rank"] or 0)
        if facts["steps"]:
            assert report["steps"]["count"] == facts["steps"]
            assert timeline.numbers.tolist() == facts["step_ids"]
            assert timeline.duration_s * 1e3 == approx(facts["step_ms"], abs=0.001)


def test_exports(recordings):
    for path, facts in each(recordings, "nsys_sqlite"):
        if "totals" not in facts:
            with pytest.raises(StepprofError, match="no CUDA tables"):
                load(path)
            continue
        timeline, report = analysed(path)
        check_device(report, facts["totals"])
        ranges = facts.get("step_ranges", [])
        assert (report["steps"]["count"], [timeline.device]) == (len(ranges), facts["gpu"])
        assert timeline.duration_s * 1e3 == approx([step["ms"] for step in ranges], abs=0.05)
        allocs = timeline.counters.get("device_allocs", [])
        assert list(allocs) == [step["cudaMalloc"] for step in ranges]


def test_stats(recordings):
    for path, facts in each(recordings, "nsys_stats"):
        timeline, report = analysed(path)
        if isinstance(facts, str):  # the pasted form
            clean, _ = analysed(path.with_name("neus_pytorch.stats.txt"))
            assert (timeline.totals, timeline.calls.tolist()) == (
                clean.totals,
                clean.calls.tolist(),
            )
            continue
        for name, count in (facts.get("api_calls") or facts.get("count_by_name") or facts).items():
            group = "copy" if name.startswith("memcpy_") else "cuda_call"
            assert timeline.totals[group][name.removeprefix("memcpy_")].calls == count
        assert report["suspects"]
        assert not load(path).notes


@pytest.mark.parametrize("name", ["cs336_2.7B", "cs336_2.7B_cudagraph"])
def test_an_export_agrees_with_what_nsys_printed_for_it(recordings, name):
    export, _ = analysed(recordings / "nsys" / f"{name}.sqlite")
    stats, _ = analysed(recordings / "nsys" / f"{name}.stats.txt")
    for call in ("cudaLaunchKernel", "cudaDeviceSynchronize"):
        assert export.totals["cuda_call"][call] == approx(stats.totals["cuda_call"][call])


def test_the_steady_trace_has_ten_syncs_a_step_and_no_spikes(recordings):
    timeline, report = analysed(recordings / "kineto/hta_a100_control.json.gz")
    calls = calls_of(timeline, direction="to_host")
    assert np.bincount(calls["row"], calls["count"]).tolist() == [10] * 6
    blocking = [s for s in report["suspects"] if s["kind"] in ("host_sync", "device_copy")]
    assert sum(suspect["calls_per_step"] for suspect in blocking) == approx(10)
    assert report["slow_steps"] == []


def test_the_starved_loader_is_found_and_workers_cure_it(recordings):
    _, starved = analysed(recordings / "kineto/old_resnet50_workers0.json.gz")
    _, fed = analysed(recordings / "kineto/old_resnet50_workers4.json.gz")
    finding = starved["findings"][0]
    assert (finding["cause"], finding["site"]["line"]) == ("data_wait", 42)
    assert finding["library_site"]["function"] == "__next__"
    assert "data_wait" not in [finding["cause"] for finding in fed["findings"]]


def test_steps_without_marks(recordings):
    _, report = analysed(recordings / "kineto/param_resnet_malloc_nosteps.json.gz")
    assert report["steps"]["count"] == 30


def test_a_folder_of_ranks(recordings):
    _, report = analysed(recordings / "kineto/hta_2rank")
    assert (report["source"]["ranks"], report["steps"]["count"]) == ([0, 1], 2)
