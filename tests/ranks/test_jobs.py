"""Ranks that are missing, killed or restarted, and processes that are no ranks at all."""

import json

import numpy as np
import pytest

import stepprof
from stepprof.analysis.analyze import analyze_recording
from stepprof.analysis.ranks.words import name_ranks
from stepprof.api.sources import load
from stepprof.recording.frames import Frame
from stepprof.recording.model import OpenStep
from tests.ranks.simulate import PARTS, Stall, simulate

STALL = Stall((1,), slice(5, None, 10), 0.5)


def test_a_missing_rank_is_a_note(tmp_path):
    simulate(tmp_path, [STALL], ranks=4, lengths={3: 0})
    report = stepprof.analyze(tmp_path)
    assert report.notes == ["Missing: no steps were recorded for rank 3 of 4."]
    assert [each.rank for each in report.findings] == [1]


@pytest.mark.parametrize("ranks", [2, 3])
def test_ranks_that_waited_for_a_missing_one_are_not_blamed(tmp_path, ranks):
    simulate(tmp_path, [STALL], ranks=ranks, lengths={1: 0})
    (finding,) = stepprof.analyze(tmp_path).findings
    assert (finding.rank, finding.cause, finding.site, finding.period) == (1, "straggler", None, 10)


@pytest.mark.parametrize("killed", [0, 1])
def test_a_killed_rank_is_a_note(tmp_path, killed):
    simulate(tmp_path, [Stall((1,), slice(5, 150, 10), 0.5)], lengths={killed: 150})
    report = stepprof.analyze(tmp_path)
    assert report.steps.count == 200
    assert report.notes == [
        f"Rank {killed} is still going, or was killed.",
        f"Rank {killed} stopped after step 149; the job went on to step 199.",
    ]
    assert [(each.rank, each.period) for each in report.findings] == [(1, 10)]


@pytest.mark.parametrize(("first", "ranks"), [(0, 2), (80, 2), (80, 3)])
def test_a_restart_is_one_job(tmp_path, first, ranks):
    simulate(tmp_path, [STALL], steps=101, lengths={0: 100, 1: 100})
    simulate(tmp_path, [STALL], steps=100, restart=1, first=first, ranks=ranks)
    report = stepprof.analyze(tmp_path)
    (finding,) = report.findings
    assert (finding.rank, finding.period, len(finding.steps)) == (1, 10, 20)
    assert finding.lost_s == pytest.approx(10, rel=0.02)
    assert report.steps.count == 200
    (note,) = report.notes
    assert "restarted 1 time" in note
    assert f"0-99, {first}-{first + 99}" in note


@pytest.mark.parametrize("ranks", [1, 2])
def test_of_two_jobs_the_longer_is_shown_and_the_other_named(tmp_path, ranks):
    simulate(tmp_path, ranks=ranks, steps=30)
    for file in list(tmp_path.iterdir()):
        file.rename(tmp_path / f"early-{file.name}")
    simulate(tmp_path, ranks=ranks, steps=90)
    report = stepprof.analyze(tmp_path)
    assert report.steps.count == 90
    assert len(report.recording.timelines) == ranks
    (note,) = report.notes
    assert "Not shown: early-rank0-0.stepprof" in note
    assert stepprof.analyze(tmp_path / "early-rank0-0.stepprof").steps.count == 30


def test_traces_of_two_ranks_line_up(recordings):
    report = stepprof.analyze(recordings / "kineto" / "hta_2rank")
    assert report.to_dict()["source"]["ranks"] == [0, 1]
    # Much of its exchange is not hidden, but no rank is late.
    found = [(each.cause, each.rank) for each in report.findings]
    assert (report.steps.count, found) == (2, [("communication", None)])
    assert "Missing: there is no file for ranks 2-127 of 128." in report.notes


def test_ranks_are_named_briefly():
    assert name_ranks([3]) == "rank 3"
    assert name_ranks([1, 0, 5, 6, 7]) == "ranks 0, 1 and 5-7"
    assert name_ranks(range(0, 256, 8)) == "32 ranks (0, 8, 16, 24, 32, 40, ...)"


def test_a_hang_lists_the_odd_rank_out_first(tmp_path):
    recording = load(simulate(tmp_path, ranks=4, steps=21, lengths=dict.fromkeys(range(4), 20)))
    for each in recording.timelines:
        line = 30 if each.rank == 2 else 12
        each.open_step = OpenStep(60.0, (Frame("train.py", line, "train"),), 0.0)
    assert analyze_recording(recording).notes == [
        "Ranks 0-3 are still going, or were killed.",
        "A last step did not end on rank 2: it had run for 60.0 s at train.py:30 in train.",
        "A last step did not end on ranks 0, 1 and 3: it had run for 60.0 s at train.py:12 "
        "in train.",
    ]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(30))
def test_any_ragged_job_gives_a_report_that_loses_no_more_than_it_ran(tmp_path, seed):
    random = np.random.default_rng(seed)
    ranks, steps = int(random.integers(2, 9)), int(random.choice([1, 2, 3, 12, 150, 150, 150, 150]))
    stalls = [
        Stall(
            tuple(np.unique(random.integers(ranks, size=random.integers(1, 4)))),
            slice(int(random.integers(steps)), None, int(random.choice([1, 2, 7, 10, 200]))),
            float(random.uniform(0.02, 1)),
            str(random.choice(list(PARTS))),
            str(random.choice(["user_code", "gc", "checkpoint", "unseen"])),
            line,
        )
        for line in range(20, 23)
    ]
    lengths = {rank: int(random.integers(steps + 1)) for rank in range(1, ranks) if seed % 3 == 0}
    options = {"timed": seed % 2, "sync_every": int(random.choice([0, 0, 2])), "lengths": lengths}
    report = stepprof.analyze(simulate(tmp_path, stalls, ranks, steps, **options))
    json.dumps(report.to_dict(), allow_nan=False)
    assert report.steps.count == steps
    if steps == 150 and not options["sync_every"] and not lengths:
        longest = max(each.duration_s.sum() for each in report.recording.timelines)
        assert sum(each.lost_s or 0 for each in report.findings) <= longest * 1.001
        late = {rank for stall in stalls for rank in stall.ranks}
        assert {each.rank for each in report.findings} <= {*late, None}


def test_a_rank_whose_recording_ended_early_is_still_the_suspect(tmp_path):
    simulate(tmp_path, [STALL], ranks=3, lengths={1: 100})
    findings = stepprof.analyze(tmp_path).findings
    assert {(each.rank, each.cause) for each in findings} == {(1, "user_code"), (1, "straggler")}
    assert sum(each.lost_s for each in findings) == pytest.approx(10, rel=0.02)
