"""The lines inside a loader's workers, and what the report advises about them."""

import json
import sys

import pytest

from tests.support import PROGRAMS, call, diagnose, finding_for, line_of, write_script

slow = pytest.mark.slow
BY_COST = [line_of("workers.py", tag) for tag in ("read", "collate", "transform")]


def largest_lines(report):
    lines = [each for each in report["normal_step"]["worker_lines"] if each["site"]]
    return [each["site"]["line"] for each in lines[:3]]


@pytest.mark.parametrize(
    "arguments",
    [
        "fork",
        "spawn persistent",
        pytest.param("forkserver", marks=slow),
        pytest.param("spawn", marks=slow),
        pytest.param("fork persistent", marks=slow),
        pytest.param("forkserver persistent", marks=slow),
    ],
)
def test_the_workers_lines_are_sampled_however_they_start(tmp_path, arguments):
    report = diagnose(tmp_path, "workers.py", *arguments.split())
    assert largest_lines(report) == BY_COST
    assert sum(each["share"] for each in report["normal_step"]["worker_lines"]) == pytest.approx(1)
    assert finding_for(report, "data_wait")["site"]["line"] == BY_COST[0]


@slow
def test_profile_samples_them_too(tmp_path):
    script = """
        import json, stepprof, workers
        if __name__ == "__main__":
            with stepprof.profile() as profiler:
                workers.train()
            print(json.dumps(profiler.report().to_dict()))
        """
    result = call([sys.executable, write_script(tmp_path, script), "spawn"], cwd=tmp_path)
    report = json.loads(result.stdout)
    assert largest_lines(report) == BY_COST
    assert report["normal_step"]["worker_lines"][0]["site"]["file"] == str(PROGRAMS / "workers.py")


def test_workers_that_compute_are_not_multiplied_beyond_the_cores(replay):
    finding = finding_for(replay("steady/worker_computes"), "data_wait")
    assert ", computing." in finding["evidence"]
    assert "and the job has 2" in finding["fix"]


def test_workers_that_wait_for_storage_are(replay):
    finding = finding_for(replay("steady/worker_waits"), "data_wait")
    assert finding["site"]["line"] == line_of("steady.py", "worker_waits")
    assert "as for storage" in finding["evidence"]
    assert finding["fix"].startswith("pass num_workers=")


def test_their_thread_pools_are_named_as_such(replay):
    finding = finding_for(replay("steady/worker_pools"), "cpu_contention")
    assert "each with a pool of 128 threads" in finding["evidence"]
    assert "set_num_threads(1)" in finding["fix"]


def test_workers_that_keep_up_are_not_blamed_for_handing_batches_over(replay):
    finding = finding_for(replay("steady/handing_over"), "data_wait")
    assert "handing the batches over" in finding["evidence"]
    assert finding["site"]["function"] != "__getitem__"
