"""Real loops in this process, cut when their recording is read."""

import time

import pytest

import stepprof
from stepprof.recording.following import Process
from stepprof.recording.format import MAX_PHASE_NAMES, MORE_PHASES
from tests.programs import small
from tests.support import ROOT, finding_for, report_of
from tests.support import stepprof as command

torch = pytest.importorskip("torch")
from torch.utils.data import DataLoader  # noqa: E402

BATCH = torch.ones(4, 16)


class Slow(torch.utils.data.Dataset):
    def __init__(self, length, seconds=0.0):
        self.length, self.seconds = length, seconds

    def __len__(self):
        return self.length

    def __getitem__(self, _):
        time.sleep(self.seconds)
        return torch.ones(16)


def recorded(folder, program):
    with stepprof.profile(folder, quiet=True) as prof:
        program()
    return prof.report().to_dict()


def causes(report):
    return {each["cause"] for each in report["findings"]}


@pytest.fixture(scope="module")
def accumulating(tmp_path_factory):
    folder = tmp_path_factory.mktemp("accumulating")
    model, optimizer = small.make()

    def micro_batch(batch):
        with stepprof.phase("loss"):
            loss = model(batch).mean() + model(batch).sum()
        loss.backward()

    def update():
        optimizer.step()

    def program():
        for index, batch in enumerate(DataLoader(Slow(24))):
            micro_batch(batch)
            if index % 3 == 2:
                update()

    assert recorded(folder, program)["steps"]["count"] == 8
    return folder


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("data", 24),
        ("forward", 48),
        ("backward", 24),
        ("optimizer", 8),
        ("Sequential", 48),
        ("SGD", 8),
        ("micro_batch", 24),
        ("test_live.update", 8),
        ("loss", 24),
    ],
)
def test_a_recording_is_cut_again(accumulating, name, count):
    steps = stepprof.analyze(accumulating, step_on=name).steps
    assert (steps.count, steps.found_by) == (count, f"calls of {name} (--step-on)")


def test_the_command_cuts_again_or_says_why_not(accumulating):
    assert "24 steps" in command("report", accumulating, "--step-on", "backward").stdout
    old = ROOT / "tests/recording/version-1"
    for source, words in (accumulating, "fits no call"), (old, "already cut"):
        result = command("report", source, "--step-on", "Absent")
        assert result.returncode == 2 and words in result.stderr
        assert len(result.stderr.splitlines()) == 1
    assert 0 < report_of(accumulating)["overhead"] <= 1 and report_of(old)["overhead"] is None


def test_a_wrong_name_given_to_the_run_needs_no_rerun(tmp_path):
    model, optimizer = small.make()
    with stepprof.profile(tmp_path, quiet=True, step_on="Misspelt"):
        for _ in range(6):
            small.train(model, optimizer)
    assert stepprof.analyze(tmp_path, step_on="Sequential").steps.count == 6


def test_validation_is_no_steps_where_updates_are_made_by_hand(tmp_path):
    model = small.make()[0]

    def program():
        for _ in range(4):
            for _ in range(10):
                model.train()(BATCH).mean().backward()
                time.sleep(0.01)
            with torch.no_grad():
                for _ in range(30):
                    model.eval()(BATCH)
                    time.sleep(0.01)

    report = recorded(tmp_path, program)
    assert (report["steps"]["count"], finding_for(report, "evaluation")["period"]) == (40, 10)


def test_a_second_loop_is_reported_with_its_stall(tmp_path):
    model, optimizer = small.make()

    def program():
        for _ in range(3):
            small.train(model, optimizer)
        with torch.no_grad():
            for turn in range(50):
                model.eval()(BATCH)
                time.sleep(0.3 if turn % 10 == 9 else 0.01)

    report = recorded(tmp_path, program)
    assert (report["steps"]["count"], finding_for(report, "user_code")["period"]) == (53, 10)
    assert "from step 3 turns of the loop" in report["steps"]["found_by"]


@pytest.mark.starts_process
def test_the_training_loader_is_described_and_not_that_of_validation(tmp_path):
    model, optimizer = small.make()

    def program():
        for batch in DataLoader(Slow(20, 0.04)):
            small.train(model, optimizer, batch)
        with torch.no_grad():
            for batch in DataLoader(Slow(2), num_workers=2):
                model.eval()(batch)

    evidence = finding_for(recorded(tmp_path, program), "data_wait")["evidence"]
    assert "on the training thread" in evidence and "workers" not in evidence


@pytest.mark.starts_process
def test_workers_that_stop_when_their_iterator_is_dropped_are_loader_time(tmp_path, monkeypatch):
    iterator = torch.utils.data.dataloader._MultiProcessingDataLoaderIter
    stop_worker = iterator._mark_worker_as_unavailable
    monkeypatch.setattr(
        iterator,
        "_mark_worker_as_unavailable",
        lambda *args, **kwargs: (time.sleep(0.3), stop_worker(*args, **kwargs)),
    )
    model, optimizer = small.make()

    def program():
        loader = DataLoader(Slow(20), num_workers=1)
        for _ in range(5):
            batches = iter(loader)
            for _ in range(8):
                small.train(model, optimizer, next(batches))

    report = recorded(tmp_path, program)
    assert finding_for(report, "worker_start")["lost_s"] > 4 * 0.3 * 0.9
    assert "user_code" not in causes(report)


@pytest.mark.starts_process
def test_a_stateful_loader_s_workers_are_known_and_their_start_is_timed(tmp_path):
    from torchdata.stateful_dataloader import StatefulDataLoader

    model, optimizer = small.make()
    loader = StatefulDataLoader(Slow(8), num_workers=2, worker_init_fn=lambda _: time.sleep(0.3))

    def program():
        for _ in range(10):  # So many beats show the period even if a busy machine hides one.
            for batch in loader:
                small.train(model, optimizer, batch)

    finding = finding_for(recorded(tmp_path, program), "worker_start")
    assert finding["period"] == 8 and "2 workers" in finding["evidence"]


def test_phase_names_beyond_the_limit_share_one(tmp_path):
    def program():
        with stepprof.profile() as prof:
            for step in prof.steps(range(20_000)):
                with stepprof.phase(f"batch {step}"):
                    pass

    report = recorded(tmp_path, program)
    named = set(report["phases"]) - {"data", "forward", "backward", "optimizer", "other"}
    assert named == {MORE_PHASES, *(f"batch {step}" for step in range(MAX_PHASE_NAMES))}
    assert report["steps"]["count"] == 20_000
    assert "some named phases" in [each["check"] for each in report["skipped_checks"]]


@pytest.mark.parametrize("is_marked", [False, True])
def test_a_follower_s_window_has_the_steps_of_the_whole_recording(tmp_path, is_marked):
    model, optimizer = small.make()
    with stepprof.profile(tmp_path, quiet=True) as prof:
        for _ in range(300):
            if is_marked:
                prof.step()
            for _ in range(2):
                model(BATCH).mean().backward()
            optimizer.step()
    whole = prof.report().timeline
    window = Process(next(tmp_path.rglob("*.stepprof")), window=100)
    assert (window.count, len(window.timeline)) == (len(whole), 100)
    assert window.timeline.numbers.tolist() == whole.numbers[-100:].tolist()
    assert window.timeline.start_s.tolist() == whole.start_s[-100:].tolist()


def test_a_settled_loop_that_changes_is_still_followed_while_it_runs(tmp_path):
    model, optimizer = small.make()
    with stepprof.profile(tmp_path, quiet=True, trace_steps=[70, 99]) as prof:
        for step in range(100):
            for _ in range(3 if step % 30 == 29 else 2):
                model(BATCH).mean().backward()
            optimizer.step()
            if step % 45 == 44:
                with torch.no_grad():
                    model(BATCH)
    timeline = prof.report().timeline
    assert (len(timeline), [trace.row for trace in timeline.traces]) == (100, [70, 99])
