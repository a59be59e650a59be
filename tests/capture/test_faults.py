"""A fault in stepprof, or in the disk under it, never stops training."""

import sys

import pytest

from tests.support import call, report_of, stepprof, write_script

LOOP = """
    import small
    model, optimizer = small.make()
    for step in range(40):
        small.train(model, optimizer)
        if step == 6:  # in the traced step
            {fault}
    print("trained")
"""
FAULTS = {
    "full disk": "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))",
    "hook": "import stepprof.capture.core.live_steps as m; m.LiveSteps.catch_up = None",
    "sampler": "import stepprof.capture.sampling.sampler as m; m.thread_stacks = None",
}


@pytest.mark.parametrize("fault", FAULTS)
def test_training_goes_on_with_one_warning(tmp_path, fault):
    script = write_script(tmp_path, LOOP.format(fault=FAULTS[fault]))
    result = stepprof("run", "-q", script, cwd=tmp_path, env={"STEPPROF_DEBUG": ""})
    assert (result.returncode, result.stdout) == (0, "trained\n")
    (warning,) = result.stderr.splitlines()
    assert "training goes on" in warning
    assert 5 <= report_of(tmp_path / "stepprof-runs")["steps"]["count"] < 40


MARKED = """
    import stepprof
    with stepprof.profile({out!r}) as prof:
        for _ in prof.steps(range(5)):
            pass
    print("trained")
"""


@pytest.mark.parametrize("under_run", [True, False])
def test_a_folder_that_cannot_be_written(tmp_path, under_run):
    (tmp_path / "file").touch()
    out = str(tmp_path / "file" / "runs")
    if under_run:
        result = stepprof("run", "-o", out, write_script(tmp_path, "print('trained')"))
    else:
        script = write_script(tmp_path, MARKED.format(out=out))
        result = call([sys.executable, script], env={"STEPPROF_DEBUG": ""})
    assert (result.returncode, result.stdout) == (0, "trained\n")
    assert len(result.stderr.splitlines()) == 1 and "training goes on" in result.stderr


CHILDREN = """
    import multiprocessing, sys, torch, small

    def train(steps):
        model, optimizer = small.make()
        for _ in range(steps):
            small.train(model, optimizer)

    class Transformed(torch.utils.data.Dataset):
        def __len__(self):
            return 9

        def __getitem__(self, index):
            return torch.nn.Identity()(torch.ones(16))

    if __name__ == "__main__":
        context = multiprocessing.get_context(sys.argv[1])
        child = context.Process(target=train, args=(5,))
        child.start()
        child.join()
        model, optimizer = small.make()
        loader = torch.utils.data.DataLoader(
            Transformed(), num_workers=1, multiprocessing_context=context
        )
        for batch in loader:
            small.train(model, optimizer, batch)
"""


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_child_that_trains_records_and_a_loader_worker_does_not(tmp_path, method):
    from stepprof.api.sources import load

    result = stepprof("run", "-q", write_script(tmp_path, CHILDREN), method, cwd=tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    assert len(list(tmp_path.rglob("*.stepprof"))) == 2
    timelines = load(tmp_path / "stepprof-runs").timelines
    assert [(len(each), each.finished) for each in timelines] == [(5, True), (9, True)]


def test_under_a_tracer_such_as_a_debugger_or_coverage(tmp_path):
    script = write_script(
        tmp_path,
        """
        import sys, threading, small
        model, optimizer = small.make()
        def trace(frame, event, argument):
            return trace
        sys.settrace(trace), threading.settrace(trace), sys.setprofile(trace)
        for step in range(15):
            small.train(model, optimizer)
        assert sys.gettrace() is trace is sys.getprofile()
        """,
    )
    result = stepprof("run", script, cwd=tmp_path)
    assert result.returncode == 0 and "15 steps in" in result.stderr, result.stderr


@pytest.mark.parametrize("fault", FAULTS)
def test_a_limit_on_steps_holds_after_a_fault_and_the_warning_says_when(tmp_path, fault):
    counting = LOOP.replace(
        "small.train(model, optimizer)", "small.train(model, optimizer); print()"
    )
    script = write_script(tmp_path, counting.format(fault=FAULTS[fault]))
    result = stepprof("run", "-q", "--steps", 30, script, cwd=tmp_path, env={"STEPPROF_DEBUG": ""})
    steps, words = (7, "ends the program now") if fault == "hook" else (30, "until its 30 steps")
    assert (result.returncode, result.stdout) == (0, "\n" * steps)
    (warning,) = result.stderr.splitlines()
    assert words in warning
