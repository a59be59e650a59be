"""What follows the training does not run, and only the program's own failures are passed on."""

import shutil

import pytest

from tests.stopping.jobs import OLD, PYTHON, contents, stop, write_job, write_old
from tests.support import free_port

slow = pytest.mark.slow
TRAIN = f"{PYTHON} job.py"
FAILING = "try:\n    train()\nfinally:\n    {}"


@pytest.mark.parametrize(
    ("shell", "script"),
    [
        ("sh", "TRAIN && touch published"),
        ("sh", "TRAIN\ntouch published"),
        ("bash", "set -m; (TRAIN; touch published); touch published"),
        ("bash", "TRAIN | tee output && touch published"),
        ("sh", "for seed in 1 2; do timeout 99 sh -c 'TRAIN || touch published'; done"),
        ("sh", "printf '1\\n2\\n' | xargs -n 1 TRAIN"),
    ],
)
def test_a_shell_runs_no_further_command(tmp_path, shell, script):
    write_job(tmp_path, "train(print)")
    result = stop(tmp_path, shell, "-c", script.replace("TRAIN", TRAIN))
    assert (result.stdout.split(), result.stderr) == ([*"12345"], "")
    assert not (tmp_path / "published").exists()


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
def test_make_builds_no_further_target(tmp_path):
    write_job(tmp_path, "train()")
    (tmp_path / "Makefile").write_text(f"publish: train\n\ttouch published\ntrain:\n\t{TRAIN}\n")
    stop(tmp_path, "make")
    assert not (tmp_path / "published").exists()


LAUNCHES = {
    "run": f"subprocess.run({TRAIN.split()})",
    "shell": f"subprocess.run('{TRAIN}; touch published', shell=True, check=True)",
    "system": f"os.system('exec {TRAIN}')",
    "process": "import job; p = multiprocessing.Process(target=job.main); p.start(); p.join()",
    "fork server": "import job; context = multiprocessing.get_context('forkserver');"
    " p = context.Process(target=job.main); p.start(); p.join()",
    "threads": "list(concurrent.futures.ThreadPoolExecutor(1)"
    f".map(subprocess.run, [{TRAIN.split()}] * 2))",
    "processes": "import job; concurrent.futures.ProcessPoolExecutor(1).submit(job.main).result()",
    "result": "import job; q = multiprocessing.SimpleQueue();"
    " multiprocessing.Process(target=job.main).start(); q.get()",
}
JOB = """
def main():
    try:
        train(lambda step: print(step, flush=True))
    finally:
        {}
if __name__ == "__main__":
    main()
"""


def write_launch(folder, launch, clean_up="pass"):
    write_job(folder, JOB.format(clean_up))
    script = f"""
        if __name__ == "__main__":
            try:
                {LAUNCHES[launch]}
                put("published")
            finally:
                put("model"), put("cleaned up")
    """
    write_job(folder, script, "launch.py")


@pytest.mark.parametrize(
    "launch", [pytest.param(n, marks=slow) if n == "result" else n for n in LAUNCHES]
)
def test_a_python_parent_only_cleans_up(tmp_path, launch):
    write_old(tmp_path, "model")
    write_launch(tmp_path, launch)
    assert stop(tmp_path, PYTHON, "launch.py").stdout.split() == [*"12345"]
    assert contents(tmp_path) == {"model": OLD, "cleaned up": "new"}


@pytest.mark.parametrize("launch", ["run", "system", "process", "fork server"])
def test_a_failure_passes_through_a_python_parent(tmp_path, launch):
    write_launch(tmp_path, launch, "sys.exit(3)")
    stop(tmp_path, PYTHON, "launch.py", status=3)


@pytest.mark.parametrize(
    ("clean_up", "script", "status"),
    [
        ("put('model'); put('no-such-folder/model')", f"exec {TRAIN}", 1),
        ("raise SystemExit(3)", f"{TRAIN} | cat && touch published", 3),
        ("os.kill(os.getpid(), 9)", f"{TRAIN}; touch published", -9),
    ],
)
def test_a_failure_of_the_clean_up_is_passed_on(tmp_path, clean_up, script, status):
    write_old(tmp_path, "model")
    write_job(tmp_path, FAILING.format(clean_up))
    stop(tmp_path, "sh", "-c", script, status=status)
    assert contents(tmp_path) == {"model": OLD}


def test_the_stop_does_not_need_the_recording_s_folder(tmp_path):
    write_old(tmp_path, "model")
    job = """
        from stepprof.capture.session import active_session
        def break_recording():
            shutil.rmtree("runs")
            active_session().core.journal.flush = lambda *_: os.listdir("runs")
        try:
            train(lambda step: step == 5 and break_recording())
        finally:
            put("model")
    """
    write_job(tmp_path, job)
    script = f"{TRAIN}; touch published"
    errors = stop(tmp_path, "sh", "-c", script, env={"STEPPROF_DEBUG": ""}).stderr
    assert contents(tmp_path) == {"model": OLD} and "writing model" in errors


def test_a_session_can_end_the_program_before_the_limit(tmp_path):
    write_old(tmp_path, "model")
    job = """
        from stepprof.capture.session import active_session
        limit = active_session().limit
        try:
            train(lambda step: print(step) or step == 2 and limit.end_now())
        finally:
            limit.end_now()
            put("model"), print("cleaned up")
    """
    write_job(tmp_path, job)
    assert stop(tmp_path).stdout == "1\n2\ncleaned up\n"
    assert contents(tmp_path) == {"model": OLD}


RANK = """
import torch, torch.distributed as dist
MEETING = os.path.abspath("runs/meet")
def main(rank=None):
    if rank is None:
        dist.init_process_group("gloo")
    else:
        dist.init_process_group("gloo", "file://" + MEETING, rank=rank, world_size=2)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    os.write(1, b"started ")
    try:
        while True:
            model(torch.ones(2, 4)).sum().backward()
            optimizer.step()
    finally:
        {}
if __name__ == "__main__":
    if "RANK" in os.environ:
        main()
    else:
        try:
            torch.multiprocessing.spawn(main, nprocs=2)
            put("published")
        finally:
            put("model")
"""


@slow
@pytest.mark.parametrize("launcher", ["torchrun", "spawn"])
@pytest.mark.parametrize(
    ("clean_up", "status"),
    [
        ("torch.save(model, 'model')", 0),
        ("import io; io.FileIO('model', 'w')", 0),
        ("dist.get_rank() and sys.exit(3)", 3),
    ],
)
def test_a_launcher_of_ranks_neither_goes_on_nor_restarts(tmp_path, launcher, clean_up, status):
    write_old(tmp_path, "model")
    write_job(tmp_path, RANK.format(clean_up))
    options = f"--nproc-per-node 2 --max-restarts 1 --master-port {free_port()}"
    torchrun = f"-m torch.distributed.run {options}" if launcher == "torchrun" else ""
    script = f"{PYTHON} {torchrun} job.py && touch published"
    result = stop(tmp_path, "sh", "-c", script, status=status)
    assert result.stdout.split() == ["started"] * 2
    assert contents(tmp_path) == {"model": OLD}
