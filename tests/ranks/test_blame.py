"""Who is blamed for what, on a fake clock."""

import numpy as np
import pytest

import stepprof
from tests.ranks.simulate import LINES, STALL_LINE, Stall, simulate

TENTH = slice(5, None, 10)
# Waits that are timed, waits that must be inferred, and a device that is synced often or seldom.
KINDS = {
    "timed": {},
    "untimed": {"timed": False},
    "device": {"sync_every": 1},
    "device_ahead": {"sync_every": 3},
}
every_kind = pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)


def diagnose(folder, *stalls, **options):
    return stepprof.analyze(simulate(folder, stalls, **options))


def losses(report):
    """The findings other than mere waits."""
    return [each for each in report.findings if each.lost_s > 0.1 * (each.waited_s or 0)]


@every_kind
def test_a_healthy_job_is_clear(tmp_path, kind):
    report = diagnose(tmp_path, ranks=6, **kind)
    assert losses(report) == []
    assert report.steps.count == 200
    assert report.notes == []


@every_kind
@pytest.mark.parametrize("ranks", [2, 9])
@pytest.mark.parametrize(
    ("part", "planted", "cause"),
    [
        ("tail", "checkpoint", "checkpoint"),
        ("data", "user_code", "data_wait"),
        ("forward", "user_code", "user_code"),
        ("optimizer", "gc", "gc"),
    ],
)
def test_the_late_rank_is_named_with_its_cause(tmp_path, kind, ranks, part, planted, cause):
    report = diagnose(tmp_path, Stall((1,), TENTH, 0.5, part, planted), ranks=ranks, **kind)
    (finding,) = losses(report)
    assert (finding.rank, finding.cause, finding.site.line) == (1, cause, STALL_LINE)
    assert (finding.period, finding.steps) == (10, list(range(5, 200, 10)))
    assert finding.lost_s == pytest.approx(10, rel=0.2 if "sync_every" in kind else 0.02)
    assert {each.rank for each in report.findings} <= {1, None}
    assert report.timeline.rank == 1


def test_a_stall_inside_backward_is_told_from_waiting_there(tmp_path):
    (finding,) = diagnose(tmp_path, Stall((2,), TENTH, 0.5, "backward"), ranks=3).findings
    assert (finding.rank, finding.site.line) == (2, STALL_LINE)
    assert "The other ranks waited" in finding.evidence


@every_kind
@pytest.mark.parametrize("ranks", [2, 9])
def test_a_stall_on_all_ranks_is_one_finding(tmp_path, kind, ranks):
    stall = Stall(tuple(range(ranks)), TENTH, 0.5, cause="checkpoint")
    (finding,) = losses(diagnose(tmp_path, stall, ranks=ranks, **kind))
    assert (finding.rank, finding.cause, finding.period) == (None, "checkpoint", 10)
    assert finding.lost_s == pytest.approx(10, rel=0.2 if "sync_every" in kind else 0.02)
    assert ("both ranks" if ranks == 2 else "all 9 ranks") in finding.evidence


@pytest.mark.parametrize(("cause", "line"), [("compiled", 21), ("user_code", LINES["tail"])])
def test_a_wait_that_nothing_times_is_not_blamed_either(tmp_path, cause, line):
    """Both look equally late, but one stood in a library or on a line that every step runs."""
    waiter = Stall((0,), TENTH, 0.501, cause=cause, line=line)
    (finding,) = diagnose(tmp_path, waiter, Stall((1,), TENTH, 0.5)).findings
    assert (finding.rank, finding.site.line) == (1, STALL_LINE)


def test_a_stall_on_the_first_rank_of_each_machine_lists_them(tmp_path):
    (finding,) = diagnose(tmp_path, Stall((0, 4, 8, 12, 16), TENTH, 0.5), ranks=20).findings
    assert finding.rank is None
    assert "ranks 0, 4, 8, 12 and 16" in finding.evidence
    assert finding.lost_s == pytest.approx(10, rel=0.02)


@pytest.mark.parametrize(
    ("part", "start", "total"), [("tail", 5, 11), ("data", 6, 11), ("data", 5, 14)]
)
def test_stalls_that_overlap_are_counted_once(tmp_path, part, start, total):
    """A tail runs beside the same tail and the next step's head, but after its own step's head."""
    save = Stall((0,), slice(5, None, 20), 0.8, cause="checkpoint", line=21)
    report = diagnose(tmp_path, save, Stall((1,), slice(start, None, 10), 0.3, part))
    assert [(each.rank, each.period) for each in report.findings] == [(0, 20), (1, 10)]
    assert sum(each.lost_s for each in report.findings) == pytest.approx(total, rel=0.03)


def test_a_late_rank_with_no_known_cause_is_a_straggler(tmp_path):
    (finding,) = diagnose(tmp_path, Stall((1,), TENTH, 0.5, cause="unseen")).findings
    assert (finding.rank, finding.cause, finding.site, finding.period) == (1, "straggler", None, 10)


@pytest.mark.parametrize("kind", list(KINDS.values())[:3], ids=list(KINDS)[:3])
@pytest.mark.parametrize("ranks", [2, 9])
def test_a_rank_that_is_slower_in_every_step_is_a_straggler(tmp_path, kind, ranks):
    stall = Stall((1,), slice(None), 0.03, "forward")
    (finding,) = losses(diagnose(tmp_path, stall, ranks=ranks, **kind))
    assert (finding.rank, finding.cause, finding.pattern) == (1, "straggler", "every_step")
    assert finding.site.line == STALL_LINE
    assert finding.lost_s == pytest.approx(6, rel=0.1)


@pytest.mark.parametrize(("late", "rank"), [((1,), 1), ((0, 1, 2), None)])
def test_a_slow_loader_in_every_step_keeps_its_cause(tmp_path, late, rank):
    (finding,) = diagnose(tmp_path, Stall(late, slice(None), 0.04, "data"), ranks=3).findings
    assert (finding.rank, finding.cause, finding.pattern) == (rank, "data_wait", "every_step")


@pytest.mark.parametrize("start", [30, 120])
def test_a_rank_that_becomes_slow_is_named(tmp_path, start):
    (finding,) = diagnose(tmp_path, Stall((2,), slice(start, None), 0.1), ranks=6).findings
    assert (finding.rank, finding.pattern, finding.steps) == (2, "shift", [start])
    assert finding.lost_s == pytest.approx(0.1 * (200 - start), rel=0.05)


@pytest.mark.parametrize(("ranks", "period"), [(2, 20), (8, 40), (40, 40)])
def test_ranks_that_collect_on_different_steps_are_recognised(tmp_path, ranks, period):
    offsets = np.arange(ranks) * (period // ranks)
    stalls = [
        Stall((r,), slice(at + 1, None, period), 0.2, "forward", "gc")
        for r, at in enumerate(offsets)
    ]
    (finding,) = diagnose(tmp_path, *stalls, ranks=ranks).findings
    assert (finding.rank, finding.cause) == (None, "gc")
    assert "different steps" in finding.evidence
    assert "same step on every rank" in finding.fix
    assert finding.lost_s == pytest.approx(0.2 * ranks * 200 / period, rel=0.03)


def test_ranks_that_collect_together_are_not_told_to(tmp_path):
    (finding,) = diagnose(tmp_path, Stall((0, 1), TENTH, 0.2, cause="gc")).findings
    assert (finding.rank, finding.cause, finding.period) == (None, "gc", 10)
    assert "same step" not in finding.fix


def test_stalls_scattered_over_many_ranks_all_count(tmp_path):
    steps = np.random.default_rng(1).choice(np.arange(4, 600, 3), 30, replace=False)
    stalls = [Stall((rank,), [step], 0.5, "data") for rank, step in enumerate(steps)]
    findings = diagnose(tmp_path, *stalls, ranks=30, steps=600).findings
    assert {(each.cause, each.rank) for each in findings} == {("data_wait", None)}
    assert sum(each.lost_s for each in findings) == pytest.approx(15, rel=0.03)


def test_of_two_ranks_that_are_slow_in_every_step_only_the_slower_costs_time(tmp_path):
    loading = Stall((0, 1), slice(None), 0.04, "data")
    saving = Stall((2,), slice(None), 0.1, cause="checkpoint", line=21)
    first, second = diagnose(tmp_path, loading, saving, ranks=4).findings
    # Without the save, the ranks that load would be the latest.
    assert (first.rank, first.lost_s) == (2, pytest.approx(200 * (0.1 - 0.04), rel=0.05))
    assert (second.cause, second.lost_s) == ("data_wait", 0)


@pytest.mark.parametrize(
    ("late", "rank", "cause"), [((1,), 1, "straggler"), ((0, 1), None, "user_code")]
)
def test_a_wasteful_line_that_only_one_rank_runs_makes_it_a_straggler(tmp_path, late, rank, cause):
    (finding,) = diagnose(tmp_path, Stall(late, slice(None), 0.1, cause="library")).findings
    assert (finding.rank, finding.cause, finding.site.line) == (rank, cause, STALL_LINE)
    assert finding.lost_s == pytest.approx(20, rel=0.05)


def test_stalls_that_another_ranks_shift_hides_cost_only_what_they_did_before_it(tmp_path):
    loading = Stall((0,), slice(50, None), 1.0, "data")
    report = diagnose(tmp_path, loading, Stall((1,), slice(5, None, 5), 1.0))
    shift, stalls = report.findings
    assert (shift.rank, shift.cause, shift.pattern) == (0, "data_wait", "shift")
    assert (stalls.rank, stalls.cause, stalls.site.line) == (1, "user_code", STALL_LINE)
    assert stalls.steps == list(range(5, 200, 5))
    assert (shift.lost_s, stalls.lost_s) == pytest.approx((150, 9), rel=0.03)
    assert "hides most of it" in stalls.evidence


@pytest.mark.parametrize("seed", range(12))
def test_whatever_the_ranks_do_together_they_lose_no_more_than_the_job_did(tmp_path, seed):
    random, stalls = np.random.default_rng(seed), []
    for line in (21, 22, 23):
        steps = slice(int(random.choice([0, 5, 60])), None, int(random.choice([1, 1, 5, 8])))
        part, seconds = random.choice(["data", "forward", "tail"]), random.choice([0.1, 0.5, 1])
        stalls.append(Stall((int(random.integers(3)),), steps, seconds, str(part), line=line))
    report = diagnose(tmp_path, *stalls, ranks=3)
    assert 0 < sum(each.lost_s or 0 for each in report.findings) <= 1.001 * report.steps.total_s
