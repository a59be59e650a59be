"""Attaching to jobs that were started without stepprof."""

import os
import random
import signal
import sys
import time
from pathlib import Path

import pytest

from stepprof import StepprofError, analyze
from stepprof.api.sources import load
from stepprof.capture.control.attachment import Position
from stepprof.launcher import processes
from stepprof.launcher.attaching.job import choose_anchor
from tests.attach.conftest import PROGRAM, WITHOUT_STEPPROF
from tests.support import finding_for, free_port, line_of, write_script
from tests.test_install import built_wheel, install, run
from tests.trainers import runs

slow = pytest.mark.slow


def recorded(job):
    try:
        return load(job.folder / "out").timelines
    except StepprofError:
        return []


def has_steps(job, count=5):
    return lambda: any(len(each) >= count for each in recorded(job))


def stall_of(job):
    finding = finding_for(analyze(job.folder / "out").to_dict(), "user_code", "periodic")
    assert (finding["period"], finding["site"]["line"]) == (10, line_of(PROGRAM, "stall"))
    return finding


def skipped_checks(job):
    return {each.check for each in analyze(job.folder / "out").skipped_checks}


def test_matrix_products_stay_bit_identical_and_nothing_is_left(start_job):
    """`benchmarks/attach.py` does this a hundred times."""
    job, skipped = start_job(*WITHOUT_STEPPROF, PROGRAM, "train", SIZE="512"), []
    for _ in range(3):
        job.record(30, "--quiet")
        (timeline,) = recorded(job)
        assert timeline.numbers.tolist() == list(range(30)) and timeline.finished
        assert all(seconds.all() for seconds in timeline.phases.values())  # Each step is whole.
        assert timeline.timed_steps and timeline.traces
        skipped.append(timeline.skipped)
    assert skipped[0] == skipped[1] == skipped[2]  # A later visit sees as much as the first.
    assert len(list((job.folder / "out").iterdir())) == 3
    job.finish_unharmed()


def test_remote_exec_leaves_matrix_products_bit_identical(start_job, newest_python):
    """The job has no framework, so stepprof's code runs in it only to say so."""
    job = start_job(newest_python, PROGRAM.with_name("multiply.py"))
    for _ in range(2):
        result = job.attach(env={"PATH": ""})  # There is no gdb to fall back on.
        assert result.returncode == 2 and "neither PyTorch nor" in result.stderr, result.stderr
    job.finish_unharmed()


@slow
def test_a_stall_is_found_while_the_main_thread_is_in_join(start_job):
    job = start_job(sys.executable, PROGRAM, "in_join", STALL_S="0.2")
    assert "60 steps in" in job.record(60)
    stall_of(job)
    job.finish_unharmed()


@pytest.mark.parametrize(
    "method", ["fork", *(pytest.param(each, marks=slow) for each in ("spawn", "forkserver"))]
)
def test_workers_are_sampled_once_they_restart_and_then_let_go_of(start_job, method):
    program, check = PROGRAM.with_name("loading.py"), "lines in the loader's workers"
    job = start_job(*WITHOUT_STEPPROF, program, method)
    job.record(20, "--quiet")
    assert check in skipped_checks(job) and recorded(job)[0].workers is None

    attacher = job.start_attacher("Recording")
    job.wait_until(has_steps(job))
    (job.folder / "restart").touch()
    job.wait_until(lambda: len(getattr(recorded(job)[0].workers, "samples", ())) > 2)
    job.wait_until((job.folder / "patched").exists)  # The worker's own check sees a patch.
    attacher.terminate()
    attacher.communicate(timeout=100)
    assert check not in skipped_checks(job)
    lines = analyze(job.folder / "out").to_dict()["normal_step"]["worker_lines"]
    assert lines[0]["site"]["line"] == line_of(program, "decode")

    job.wait_until(lambda: not (job.folder / "patched").exists())
    (job.folder / "stop").touch()
    assert (job.process.wait(100), job.errors) == (0, "")


@slow
def test_a_spawned_worker_that_has_another_stepprof_still_works(start_job, tmp_path):
    (tmp_path / "other").mkdir()
    write_script(tmp_path / "other", "", "stepprof.py")
    job = start_job(
        *WITHOUT_STEPPROF, PROGRAM.with_name("loading.py"), "spawn", OTHER_STEPPROF="other"
    )
    attacher = job.start_attacher("Recording")
    job.wait_until(has_steps(job))
    (job.folder / "restart").touch()
    job.wait_until(lambda: not (job.folder / "restart").exists())
    attacher.terminate()
    attacher.communicate(timeout=100)
    (job.folder / "stop").touch()
    assert (job.process.wait(100), job.errors) == (0, "")


@slow
def test_ctrl_c_reports_and_a_kill_ends_the_recording(start_job):
    job = start_job(sys.executable, PROGRAM, "train")
    for number in (signal.SIGINT, signal.SIGKILL):
        attacher = job.start_attacher("Recording")
        job.wait_until(has_steps(job))
        second = job.attach()
        assert second.returncode == 2 and "another `stepprof attach`" in second.stderr
        os.killpg(attacher.pid, number)
        output, _ = attacher.communicate(timeout=100)
        assert (attacher.returncode == 0 and " steps in " in output) == (number == signal.SIGINT)
        job.wait_until(lambda: recorded(job)[0].finished)
    job.record(1, "--quiet")
    job.finish_unharmed()


@slow
def test_the_attacher_may_be_killed_at_any_moment(start_job):
    job, chance = start_job(sys.executable, PROGRAM, "train", SIZE="512"), random.Random(0)
    for _ in range(20):
        attacher = job.start_attacher("Entering")
        time.sleep(chance.uniform(0, 1.5))
        os.killpg(attacher.pid, signal.SIGKILL)
        attacher.communicate()
        job.wait_until(lambda: job.attach("--steps", 1, "-q").returncode == 0)
    assert processes.fields(job.pid)["TracerPid"] == "0"
    job.finish_unharmed()


LOOP = """
    model = torch.nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for step in itertools.count():
        model(torch.ones(2, 4)).sum().backward()
        optimizer.step()
"""


@slow
def test_the_job_keeps_its_own_modules_that_have_standard_names(start_job, tmp_path):
    for name in ("resource", "wave"):
        write_script(tmp_path, "print('loaded', file=__import__('sys').stderr)", f"{name}.py")
    script = f"""
    import itertools, os, sys, torch, resource, wave
    {LOOP}
        import wave
        if step == 3:
            print("ready", flush=True)
        if os.path.exists("stop"):
            sys.exit(sys.modules["resource"] is not resource)
    """
    job = start_job(sys.executable, write_script(tmp_path, script))
    job.record(20, "--quiet")
    (tmp_path / "stop").touch()
    assert (job.process.wait(100), job.errors) == (0, "loaded\n" * 2)


@slow
def test_a_job_that_is_still_importing_is_waited_for(start_job, tmp_path):
    package = tmp_path / "torchdata/stateful_dataloader"
    package.mkdir(parents=True)
    (package.parent / "__init__.py").touch()
    module = """
        import os, time
        print("ready", flush=True)
        while not os.path.exists("out"):
            time.sleep(0.01)
        time.sleep(2)
        class StatefulDataLoader: ...
    """
    write_script(package, module, "stateful_dataloader.py")
    script = "\n    import itertools, torch, torchdata.stateful_dataloader.stateful_dataloader"
    job = start_job(sys.executable, write_script(tmp_path, script + LOOP))
    job.record(20, "--quiet")
    assert (len(recorded(job)[0]), job.errors) == (20, "")


@slow
def test_the_job_s_own_profile_takes_over(start_job, tmp_path):
    script = f"""
    import itertools, os, torch
    {LOOP}
        if step == 3:
            print("ready", flush=True)
        if os.path.exists("stop"):
            break
    import stepprof
    with stepprof.profile("own", quiet=True):
        for _ in range(7):
            model(torch.ones(2, 4)).sum().backward()
            optimizer.step()
    """
    job = start_job(sys.executable, write_script(tmp_path, script))
    attacher = job.start_attacher("Recording")
    job.wait_until(has_steps(job))
    (tmp_path / "stop").touch()
    assert " steps in " in attacher.communicate(timeout=100)[0]
    assert (job.process.wait(100), job.errors) == (0, "")
    assert analyze(tmp_path / "own").steps.count == 7


@slow
def test_a_step_that_hangs_is_shown_and_let_go_of(start_job):
    job = start_job(sys.executable, PROGRAM, "train")
    attacher = job.start_attacher("Recording")
    job.wait_until(has_steps(job))
    (job.folder / "hang").touch()
    job.wait_until(lambda: recorded(job)[0].open_step)
    for _ in range(2):  # This is what `timeout` does.
        attacher.terminate()
        time.sleep(0.05)
    output, _ = attacher.communicate(timeout=100)
    assert attacher.returncode == 0 and "Every patch is removed" in output
    assert f"job.py:{line_of(PROGRAM, 'hang')}" in output
    (job.folder / "hang").unlink()
    job.finish_unharmed()


@slow
def test_a_job_that_ends_meanwhile_is_reported(start_job):
    job = start_job(sys.executable, PROGRAM, "train")
    attacher = job.start_attacher("Recording")
    job.wait_until(has_steps(job))
    (job.folder / "stop").touch()
    output, _ = attacher.communicate(timeout=200)
    assert attacher.returncode == 0 and " steps in " in output and recorded(job)[0].finished
    assert job.process.wait(100) == 0
    assert "Module._call_impl" in job.process.stdout.read()  # The job's own check sees a patch.


@slow
def test_the_program_s_own_optimizer_hooks_are_not_disturbed(start_job):
    job = start_job(sys.executable, PROGRAM, "with_own_hooks")
    for _ in range(8):
        job.record(3, "--quiet")
    job.finish_unharmed()


@slow
@pytest.mark.parametrize("launcher", ["torchrun", "spawn"])
def test_the_ranks_below_a_launcher_record_the_same_steps(start_job, launcher):
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node", 2, "--master-port", free_port()]
    words = [*torchrun, PROGRAM, "as_rank"] if launcher == "torchrun" else [PROGRAM, "spawning"]
    job = start_job(sys.executable, *words, ranks=2, STALL_S="0.2")
    job.record(60, "--quiet")
    first, second = recorded(job)
    assert (first.rank, len(first), second.rank, len(second)) == (0, 60, 1, 60)
    # They share a clock, and no rank can end a step before the other has begun it.
    for one, other in ((first, second), (second, first)):
        assert (one.start_s + one.duration_s > other.start_s).all()
    assert stall_of(job)["rank"] == 1
    job.finish_unharmed(ranks=2)


def test_ranks_line_up_by_collectives_or_else_by_the_clock():
    ahead, behind = [Position(5.0, 40), Position(5.1, 44)], [Position(5.3, 36), Position(5.4, 40)]
    assert choose_anchor([ahead, behind]) == ("collectives", 40)
    without = [[each._replace(collectives=7) for each in rank] for rank in (ahead, behind)]
    assert choose_anchor(without) == ("clock", pytest.approx(5.25))


@pytest.mark.cuda
def test_a_device_s_time_and_syncs_are_recorded(start_job):
    job = start_job(sys.executable, PROGRAM, "train", DEVICE="cuda")
    for _ in range(2):
        job.record(40, "--quiet")
        report = analyze(job.folder / "out").to_dict()
        assert report["source"]["device"] and report["steps"]["device_median_s"] > 0
        syncs = [each["site"]["line"] for each in report["suspects"] if each["kind"] == "host_sync"]
        assert line_of(PROGRAM, "read") in syncs
    (job.folder / "stop").touch()
    assert job.process.wait(100) == 0 and '"changed": []' in job.process.stdout.read()


@slow
def test_a_trainer_s_steps_keep_their_numbers(start_job, tmp_path):
    pytest.importorskip("lightning")
    script = f"""
        import sys
        sys.path.insert(0, {str(runs.PROGRAMS)!r})
        from fit_lightning import Model, lightning, loader, make_trainer
        class Ready(lightning.Callback):
            def on_train_batch_start(self, trainer, model, batch, index):
                if (trainer.current_epoch, index) == (0, 20):
                    print("ready", flush=True)
        make_trainer(max_epochs=-1, callbacks=[Ready()]).fit(Model(), loader(100))
    """
    job = start_job(sys.executable, write_script(tmp_path, script))
    assert "Lightning's global_step" in job.record(20)
    numbers = runs.numbers(tmp_path / "out")
    assert numbers[0] > 10 and numbers == list(range(numbers[0], numbers[0] + 20))


@pytest.mark.oneflow
@slow
def test_oneflow_below_a_shell(start_job, tmp_path, oneflow_python):
    script = """
        import itertools
        from stepprof.capture.oneflow import libraries as oneflow_libraries
        oneflow_libraries.preload()
        import oneflow as flow
        model = flow.nn.Linear(4, 1)
        optimizer = flow.optim.SGD(model.parameters(), lr=0.01)
        for step in itertools.count():
            model(flow.ones(2, 4)).sum().backward()
            optimizer.step()
            if step == 3:
                print("ready", flush=True)
    """
    line = f'PYTHONPATH="{PROGRAM.parents[3]}" "$0" "$1"; true'
    job = start_job("sh", "-c", line, oneflow_python, write_script(tmp_path, script))
    job.record(50, "--quiet")
    assert [(each.framework, len(each)) for each in recorded(job)] == [("oneflow", 50)]


@slow
def test_an_installed_wheel_attaches_and_stops_after_some_steps(start_job, tmp_path):
    command, options = install(tmp_path, built_wheel)
    assert (
        "12 steps in" in run(command, "run", "--steps", 12, "periodic_stall.py", **options).stderr
    )
    job = start_job(sys.executable, PROGRAM, "train")
    assert "12 steps in" in run(command, "attach", job.pid, "--steps", 12, **options).stdout
    job.finish_unharmed()


@pytest.mark.cuda
def test_steps_are_counted_on_a_job_whose_whole_step_is_an_earlier_graph(start_job, tmp_path):
    script = """
        import time, torch
        model, inputs = torch.nn.Linear(8, 4).cuda(), torch.ones(2, 8, device="cuda")
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        def step():
            optimizer.zero_grad()
            model(inputs).sum().backward()
            optimizer.step()
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        with torch.cuda.stream(stream):
            step()
        with torch.cuda.graph(graph, stream=stream):
            step()
        print("ready", flush=True)
        while True:
            graph.replay()
            time.sleep(0.01)
    """
    job = start_job(sys.executable, write_script(tmp_path, script))
    job.record(30, "--quiet")
    report = analyze(job.folder / "out")
    assert report.steps.count == 30 and report.phases["graph"] > 0
    assert job.process.poll() is None and not job.errors


def test_a_job_that_reuses_every_descriptor_meanwhile_keeps_its_files(start_job, tmp_path):
    script = """
        import os, time, torch
        model = torch.nn.Linear(4, 1)
        def train_until(name):
            while not os.path.exists(name):
                model(torch.ones(4)).sum().backward()
                time.sleep(0.005)
        print("ready", flush=True)
        train_until("close")
        os.closerange(3, 4096)
        files = [open(f"{number}.shard", "w") for number in range(600)]
        train_until("stop")
        for file in files:
            file.write("mine")
            file.close()
    """
    job = start_job(sys.executable, write_script(tmp_path, script))
    attacher = job.start_attacher(until="Recording")
    (tmp_path / "close").touch()
    attacher.communicate(timeout=100)
    job.wait_until(lambda: ".stepprof" not in open_files(job.pid))
    (tmp_path / "stop").touch()
    assert job.process.wait(100) == 0 and not job.errors
    assert [path.read_text() for path in tmp_path.glob("*.shard")] == ["mine"] * 600


def open_files(pid):
    return " ".join(os.path.realpath(each) for each in Path(f"/proc/{pid}/fd").iterdir())
