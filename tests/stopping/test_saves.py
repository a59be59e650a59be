"""A save that is under way at the limit is completed, and logs are flushed."""

import signal
import subprocess

import pytest

from tests import support
from tests.stopping.jobs import PYTHON, contents, stop, write_job, write_old
from tests.support import STEPPROF, environment, free_port

slow = pytest.mark.slow

# Nothing in its name tells that it saves, and between its files it holds none open.
TWO_FILES = """
def work(pause):
    for name in ("a.bin", "b.bin"):
        with open(name, "w") as file:
            time.sleep(pause)
            file.write("new")
        time.sleep(pause)

def at_last_step(start):
    train(lambda step: step == 5 and start())
"""
SAVERS = {
    "pool": "lambda: concurrent.futures.ThreadPoolExecutor(1).submit(work, PAUSE)",
    "daemon_thread": "threading.Thread(target=work, args=[PAUSE], daemon=True).start",
    "daemon_process": "multiprocessing.get_context('fork')"
    ".Process(target=work, args=[PAUSE], daemon=True).start",
    "command": "lambda: subprocess.Popen("
    "'printf new > a.bin; sleep PAUSE; sleep PAUSE; printf new > b.bin', shell=True)",
}
BOTH_NEW = {"a.bin": "new", "b.bin": "new"}


@pytest.mark.parametrize("pause", [0.25, pytest.param(12, marks=slow)])
@pytest.mark.parametrize("saver", SAVERS)
def test_a_save_of_several_files_is_completed(tmp_path, saver, pause):
    write_old(tmp_path, *BOTH_NEW)
    write_job(tmp_path, TWO_FILES + f"at_last_step({SAVERS[saver]})".replace("PAUSE", str(pause)))
    errors = stop(tmp_path).stderr
    assert contents(tmp_path) == BOTH_NEW and "held back" not in errors


@pytest.mark.parametrize(
    "save",
    [
        """
            with open("a.bin", "w") as first:
                threading.Event().wait(0.7)
                first.write("new")
            put("b.bin")
        """,
        """
            while names:
                put(names.pop())
                time.sleep(0.7)
        """,
    ],
    ids=["on_a_lock", "at_the_end_of_a_loop"],
)
def test_a_save_that_waits_as_an_idle_thread_would_is_completed(tmp_path, save):
    write_old(tmp_path, *BOTH_NEW)
    job = f"""
        def work(names):{save}
        thread = threading.Thread(target=work, args=[["a.bin", "b.bin"]], daemon=True)
        train(lambda step: step == 5 and thread.start())
    """
    write_job(tmp_path, job)
    stop(tmp_path)
    assert contents(tmp_path) == BOTH_NEW


def test_the_jobs_in_a_saver_s_queue_are_completed(tmp_path):
    write_old(tmp_path, *BOTH_NEW)
    job = """
        import queue
        names = queue.Queue()
        def serve():
            while True:
                name = names.get()
                time.sleep(0.2)
                put(name)
        threading.Thread(target=serve, daemon=True).start()
        train(lambda step: step == 5 and [names.put("a.bin"), names.put("b.bin")])
    """
    write_job(tmp_path, job)
    stop(tmp_path)
    assert contents(tmp_path) == BOTH_NEW


def test_threads_and_files_that_last_for_the_whole_run_are_not_waited_for(tmp_path):
    job = """
        results = open("results.bin", "wb")
        def write_metrics():
            while True:
                put("metrics")
                time.sleep(500)
        threading.Thread(target=write_metrics, daemon=True).start()
        threading.Thread(target=threading.Event().wait, daemon=True).start()
        train()
    """
    write_job(tmp_path, job)
    assert stop(tmp_path).stderr == ""


def test_a_save_that_the_clean_up_hands_to_a_daemon_thread_is_completed(tmp_path):
    start = SAVERS["daemon_thread"].replace("PAUSE", "0.1")
    write_job(tmp_path, TWO_FILES + f"try:\n    train()\nfinally:\n    {start}()")
    stop(tmp_path)
    assert contents(tmp_path) == BOTH_NEW


@slow
def test_a_slow_save_in_the_clean_up_is_waited_for(tmp_path):
    write_job(tmp_path, TWO_FILES + "try:\n    train()\nfinally:\n    work(7)")
    errors = stop(tmp_path).stderr
    assert contents(tmp_path) == BOTH_NEW
    # The clean-up's 10 s run out between its two files.
    assert errors.count("waiting for work that may be a save") == 1 and "is ended" not in errors


@pytest.mark.parametrize(
    "ending",
    [
        "os._exit(0)",
        "os.fork() or os._exit(0); os.wait(); os._exit(0)",
        pytest.param("import ctypes; ctypes.CDLL(None).system(b'sleep 500')", marks=slow),
    ],
)
def test_a_log_that_is_never_closed_has_each_line_once(tmp_path, ending):
    job = f"""
        import gc
        log = open("losses.log", "w")
        gc.freeze()
        try:
            train(lambda step: print(step, file=log))
        finally:
            print("end", file=log)
            {ending}
    """
    write_job(tmp_path, job)
    stop(tmp_path)
    assert contents(tmp_path)["losses.log"].split() == [*"12345", "end"]


def test_the_search_for_open_files_does_not_break_a_thread_that_builds_tuples(tmp_path):
    job = """
        ballast = [[] for _ in range(300_000)]
        sys.setswitchinterval(1e-5)
        def build():
            while True:
                tuple(each for each in range(50))
        threading.Thread(target=build, daemon=True).start()
        train()
    """
    write_job(tmp_path, job)
    assert stop(tmp_path).stderr == ""


@pytest.mark.parametrize("number", [signal.SIGTERM, pytest.param(signal.SIGINT, marks=slow)])
def test_a_signal_ends_the_wait_for_a_save(tmp_path, number):
    start = SAVERS["daemon_thread"].replace("PAUSE", "500")
    write_job(tmp_path, TWO_FILES + f"at_last_step({start})")
    script = f"{PYTHON} job.py; touch published"
    command = [*STEPPROF, "run", "-q", "--steps", "5", "--", "sh", "-c", script]
    with subprocess.Popen(
        command,
        cwd=tmp_path,
        env=environment(),
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    ) as launcher:
        try:
            assert "waiting for a save of" in launcher.stderr.readline()
            launcher.send_signal(number)
            launcher.communicate(timeout=60)
        finally:
            launcher.kill()
    assert launcher.returncode == -number and not (tmp_path / "published").exists()


RANKS = """
import torch, torch.distributed as dist, torch.distributed.checkpoint as checkpoints
dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
group = dist.new_group()
for step in range(1, 100):
    model(torch.ones(2, 4)).sum().backward()
    optimizer.step()
    if step == 5:
        {save}
"""


def on_two_ranks(folder, save):
    write_job(folder, TWO_FILES + RANKS.format(save=save))
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node", 2, "--master-port", free_port()]
    return stop(folder, PYTHON, *torchrun, "job.py")


@slow
def test_one_rank_s_save_is_completed_after_the_other_has_stopped(tmp_path):
    write_old(tmp_path, *BOTH_NEW)
    on_two_ranks(tmp_path, "dist.get_rank() or (time.sleep(16), work(1))")
    assert contents(tmp_path) == BOTH_NEW


@slow
def test_an_asynchronous_distributed_checkpoint_is_completed(tmp_path):
    import torch
    import torch.distributed.checkpoint as checkpoints

    state = {"weights": torch.zeros(1 << 24)}
    checkpoints.save(state, checkpoint_id=tmp_path / "ckpt")
    new = "{'weights': torch.ones(1 << 24)}"
    on_two_ranks(
        tmp_path, f"checkpoints.async_save({new}, checkpoint_id='ckpt', process_group=group)"
    )
    checkpoints.load(state, checkpoint_id=tmp_path / "ckpt")
    assert state["weights"].min() == 1


def test_a_save_on_a_thread_is_completed_where_no_stack_can_be_read(tmp_path):
    job = """
        import threading, time, stepprof
        def work():
            with open("model", "wb") as file:
                time.sleep(1.5)
                file.write(b"whole")
        with stepprof.profile(quiet=True) as prof:
            for step in prof.steps(range(99)):
                time.sleep(0.05)
                if step == 3:
                    threading.Thread(target=work, daemon=True).start()
    """
    script = support.write_script(tmp_path, job)
    command = ["--", support.other_python("3.13t"), script]
    result = support.stepprof("run", "-q", "--steps", 6, *command, cwd=tmp_path)
    assert result.returncode == 0 and (tmp_path / "model").read_bytes() == b"whole", result.stderr


@pytest.mark.parametrize(
    "thread",
    [
        """
        def autosave(minutes=30):
            while True:
                seconds = minutes * 60
                time.sleep(seconds)
                put("auto.pt")
        """,
        """
        def autosave():
            while True:
                began = time.time()
                time.sleep(0.05)
                print(time.time() - began, flush=True)
        """,
        """
        def monitor():
            while True:
                began = time.time()
                for _ in range(10):
                    sum(range(10_000))
                    time.sleep(0.01)
                time.sleep(time.time() - began)
        autosave = monitor
        """,
    ],
    ids=["between saves", "printing", "working"],
)
def test_a_thread_that_saves_nothing_is_not_waited_for_although_a_log_is_open(tmp_path, thread):
    job = """
        threading.Thread(target=autosave, daemon=True).start()
        logs = []
        train(lambda step: step == 3 and logs.append(open("losses.json", "w")))
    """
    write_job(tmp_path, thread + job)
    assert "stepprof:" not in stop(tmp_path).stderr
