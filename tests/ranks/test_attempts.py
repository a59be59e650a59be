"""Each of torchrun's agents has its own count of restarts, and its own clock."""

import pytest

import stepprof
from stepprof.api.sources import load
from stepprof.render.live.follow import WatchedRun
from tests.ranks.simulate import Stall, simulate


def write(folder, *attempts, skew_s=0):
    """An attempt has a word for each rank: its agent and that one's count, or `-` for no steps."""
    for number, attempt in enumerate(attempts):
        words = attempt.split()
        headers = {
            rank: {
                "started": 100.0 * number + skew_s * (word[0] == "b"),
                "restart": int(word[1]),
                "worker": [word[0], words[:rank].count(word), 1000 * number + rank],
            }
            for rank, word in enumerate(words)
            if word != "-"
        }
        stall = Stall((0,), slice(5, None, 10), 0.5)
        simulate(folder, [stall], len(words), 50, restart=number, headers=headers)
        for rank in set(range(len(words))) - headers.keys():
            (folder / f"rank{rank}-{number}.stepprof").unlink()


@pytest.mark.parametrize(
    ("attempts", "skew_s"),
    [
        (["a0 b0", "a0 b1"], 0),
        (["a0 b0", "a0 b1", "a1 b1"], 0),
        (["a0 b0", "a0 b1", "a1 b1"], 130),
        (["a0 b0", "a0 b1", "a1 b1"], -3600),
        (["a0 a0 b0 b0", "b1 b1 a0 a0"], 0),
        (["a0 b0", "a0 b0 c0"], 0),  # A machine joins, and nobody has failed.
        (["a0 b0", "a1 c0"], 0),  # One takes another's place.
        (["a0 -", "a0 b1"], -5),
        (["a0 b0", "- b1", "a0 b2"], 5),
        (["a0 b0", "a1 b1", "c1 d1"], 0),  # Slurm requeues a job that had restarted.
    ],
)
def test_ranks_that_ran_together_are_one_attempt(tmp_path, attempts, skew_s):
    write(tmp_path, *attempts, skew_s=skew_s)
    for timeline in load(tmp_path).timelines:
        assert timeline.file == f"rank{timeline.rank}-{timeline.restart}.stepprof"
    report = stepprof.analyze(tmp_path)
    assert report.steps.count == 50 * len(attempts)
    (note,) = report.notes
    assert f"restarted {len(attempts) - 1} time" in note
    assert (report.findings[0].rank, report.findings[0].period) == (0, 10)


def test_new_agents_are_another_job(tmp_path):
    write(tmp_path, "a0 b0", "c0 d0")
    (note,) = stepprof.analyze(tmp_path).notes
    assert "not ranks of one job" in note


def test_the_live_view_shows_every_rank_of_the_latest_attempt(tmp_path):
    write(tmp_path, "a0 b0", "a0 b1")
    watched = WatchedRun(tmp_path)
    watched.update()
    names = [each.path.name for each in watched.processes]
    assert names == ["rank0-1.stepprof", "rank1-1.stepprof"]
