"""Real DDP and FSDP2 jobs: the exchange, the waits for the last rank, and who is to blame."""

import os

import pytest

from tests.support import finding_for, line_of

PROGRAM = "../ranks/programs/exchanging.py"


@pytest.fixture
def on_nccl(run_of, request):
    """The jobs need two devices and a link of a set speed, so they run on the simulator only."""
    if request.node.callspec.params["run_of"] == "live" and not os.environ.get("CUDASIM"):
        pytest.skip("needs the simulated NCCL")
    return lambda job: run_of(f"nccl/{job}")


def losses(report):
    found = [each for each in report["findings"] if each["pattern"] == "every_step"]
    return [(each["cause"], each["rank"]) for each in found if each["cause"] != "cpu_contention"]


def lost_a_step(report):
    return report["findings"][0]["lost_s"] / report["steps"]["count"]


@pytest.mark.parametrize(
    "job", ["nccl/healthy", "nccl/take_turns", "nccl/pipeline", "gloo/healthy", "gloo/pipeline"]
)
def test_a_job_with_quick_exchanges_and_no_straggler_has_no_finding(replay, job):
    report = replay(job)
    assert losses(report) == []
    assert report["normal_step"]["communication_s"] < 0.002


def test_hosts_that_are_late_in_turn_get_their_own_line_and_no_exchange_is_blamed(replay):
    """Each rank sleeps for 15 ms, and waits as long in one of its two collectives."""
    report = replay("gloo/take_turns")
    assert losses(report) == [("user_code", None)]
    assert report["findings"][0]["site"]["function"] == "work"
    assert report["normal_step"]["communication_s"] < 2 * 0.002


def test_nor_has_a_healthy_sharded_one(replay):
    assert losses(replay("nccl/fsdp")) == []


@pytest.mark.parametrize(
    ("job", "tag", "seconds"),
    [("slow_link", "backward", 0.0336), ("reduce_by_hand", "all_reduce", 0.0336)],
)
def test_a_slow_link_is_communication_on_no_rank(replay, job, tag, seconds):
    report = replay(f"nccl/{job}")
    assert losses(report) == [("communication", None)]
    assert report["findings"][0]["site"]["line"] == line_of(PROGRAM, tag)
    assert report["normal_step"]["communication_s"] == pytest.approx(seconds, rel=0.1)
    assert lost_a_step(report) == pytest.approx(seconds, rel=0.1)


@pytest.mark.cuda
def test_fsdps_collectives_count_in_forward_too(on_nccl):
    report = on_nccl("fsdp_slow_link")
    assert ("communication", None) in losses(report)
    assert "A step waits for them" in finding_for(report, "communication")["evidence"]


@pytest.mark.parametrize("backend", ["nccl", "gloo"])
def test_an_exchange_for_each_micro_batch_is_counted(replay, backend):
    report = replay(f"{backend}/micro_batches")
    assert losses(report) == [("communication", None)]
    finding = report["findings"][0]
    assert "exchanged 4 times" in finding["evidence"] and "no_sync" in finding["fix"]
    assert lost_a_step(report) == pytest.approx(
        0.75 * report["normal_step"]["communication_s"], rel=0.05
    )


@pytest.mark.cuda
def test_a_ranks_loader_is_found_behind_the_read_of_the_loss(on_nccl):
    finding = finding_for(on_nccl("slow_loader"), "data_wait", "every_step")
    assert (finding["rank"], finding["site"]["line"]) == (1, line_of(PROGRAM, "load"))


@pytest.mark.parametrize("job", ["slow_loader", "fsdp_slow_loader"])
def test_the_rank_that_waits_for_it_is_not_blamed(replay, job):
    report = replay(f"nccl/{job}")
    assert losses(report) == [("data_wait", 1)]
    assert lost_a_step(report) == pytest.approx(0.04, rel=0.1)
    assert report["normal_step"]["communication_s"] < 0.002


def test_a_slower_device_costs_its_whole_lead(replay):
    report = replay("nccl/slow_device")
    assert losses(report) == [("straggler", 1)]
    assert lost_a_step(report) == pytest.approx(0.8 * 0.032, rel=0.1)


@pytest.mark.parametrize("backend", ["nccl", "gloo"])
def test_balancing_uneven_work_saves_half_the_gap(replay, backend):
    report = replay(f"{backend}/uneven")
    assert losses(report) == [("straggler", 1)]
    assert lost_a_step(report) == pytest.approx(0.032 / 2, rel=0.1)
