"""Signals sent to `stepprof run` reach the program once, and leave its exit status alone."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.support import STEPPROF, call, environment, write_script

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's signals and /proc")

# The launcher keeps signals in order, so a second copy of one would come before a later MARKER.
MARKER = signal.NSIG - 1
LISTENER = """
    import os, signal
    heard = signal.valid_signals() - {unheard}
    signal.pthread_sigmask(signal.SIG_BLOCK, heard)
    {before}
    print(os.getpid(), flush=True)
    while True:
        print(int(signal.sigwait(heard)), flush=True)
"""


class Job:
    def __init__(self, process):
        self.process, self.pid = process, process.pid
        self.program = self.read()

    def read(self):
        return int(self.process.stdout.readline())

    def further_signals(self):
        os.kill(self.pid, MARKER)
        return list(iter(self.read, MARKER))

    def witness(self):
        children = subprocess.check_output(["pgrep", "-P", str(self.pid)]).split()
        (pid,) = set(map(int, children)) - {self.program}
        return pid


@pytest.fixture
def start(tmp_path):
    processes = []

    def start(source=LISTENER, unheard="set()", before="", command=(*STEPPROF, "run"), **options):
        script = write_script(tmp_path, source.format(unheard=unheard, before=before))

        def as_a_shell_would():
            os.setpgid(0, 0)
            for number in (signal.SIGINT, signal.SIGTSTP):
                signal.signal(number, signal.SIG_DFL)

        processes.append(
            subprocess.Popen(
                [*command, script],
                cwd=tmp_path,
                env=environment(),
                stdout=subprocess.PIPE,
                preexec_fn=as_a_shell_would,
                **options,
            )
        )
        return Job(processes[-1])

    yield start
    for process in processes:
        with process:
            process.kill()


@pytest.fixture(autouse=True)
def fail_rather_than_hang():
    def give_up(*_):
        raise TimeoutError("a signal or a change of state never came")

    previous = signal.signal(signal.SIGALRM, give_up)
    signal.alarm(120)
    yield
    signal.alarm(0)
    signal.signal(signal.SIGALRM, previous)


def status_of(pid, field):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(line.split()[1] for line in lines if line.startswith(f"{field}:"))


def wait_until(condition):
    while not condition():
        time.sleep(0.01)


def is_stopped(pid):
    return status_of(pid, "State") == "T"


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_every_signal_arrives_once(start, send):
    job = start()
    apart = {signal.SIGKILL, signal.SIGSTOP, signal.SIGCONT, MARKER}
    # SIGCONT goes alone, because it cancels a stop that is still on its way.
    for numbers in (sorted(signal.valid_signals() - apart), [signal.SIGCONT]):
        for number in numbers:
            send(job.pid, number)
        assert sorted(job.further_signals()) == numbers


def test_real_time_signals_are_counted(start):
    job = start()
    for send in [os.kill, os.killpg, os.killpg, os.kill] * 5:
        send(job.pid, signal.SIGRTMIN)
    assert job.further_signals() == [signal.SIGRTMIN] * 20


def test_a_signal_to_the_group_does_not_cancel_the_next_to_the_launcher(start):
    job = start()
    for send in (os.killpg, os.kill) * 2:
        send(job.pid, signal.SIGUSR1)
        assert job.further_signals() == [signal.SIGUSR1]


def test_a_signal_to_each_process_in_turn_arrives_once(start):
    job = start()
    for pid in (job.witness(), job.program, job.pid):
        os.kill(pid, signal.SIGTERM)
    assert job.further_signals() == [signal.SIGTERM]


def test_a_stray_signal_to_the_witness_goes_stale(start):
    job = start()
    witness = job.witness()
    os.kill(witness, signal.SIGUSR1)
    wait_until(lambda: int(status_of(witness, "ShdPnd"), 16) == 0)
    os.kill(job.pid, signal.SIGUSR1)
    assert job.further_signals() == [signal.SIGUSR1]


def test_signals_are_passed_on_without_the_witness(start):
    job = start()
    os.kill(job.witness(), signal.SIGKILL)
    os.kill(job.pid, signal.SIGUSR1)
    assert job.further_signals() == [signal.SIGUSR1]


def test_a_program_that_left_the_group_still_gets_its_signals(start):
    job = start(before="os.setpgid(0, 0)")
    os.killpg(job.pid, signal.SIGINT)
    assert job.further_signals() == [signal.SIGINT]


@pytest.mark.parametrize("resume", [os.kill, os.killpg])
@pytest.mark.parametrize(
    ("stop", "number"),
    [(os.kill, signal.SIGTSTP), (os.killpg, signal.SIGTSTP), (os.killpg, signal.SIGSTOP)],
)
def test_the_job_stops_and_continues_as_one(start, stop, number, resume):
    job = start(unheard="{signal.SIGTSTP}")
    for _ in range(2):
        stop(job.pid, number)
        _, status = os.waitpid(job.pid, os.WUNTRACED)
        assert os.WIFSTOPPED(status) and os.WSTOPSIG(status) == number
        wait_until(lambda: is_stopped(job.program))
        resume(job.pid, signal.SIGCONT)
        assert job.read() == signal.SIGCONT
        assert job.further_signals() == []


def test_the_launcher_runs_on_when_only_the_program_is_stopped(start):
    job = start()
    os.kill(job.program, signal.SIGSTOP)
    wait_until(lambda: is_stopped(job.program))
    os.kill(job.program, signal.SIGKILL)
    assert job.process.wait() == -signal.SIGKILL


@pytest.mark.parametrize("unusual", [False, True])
def test_the_program_starts_with_the_caller_s_mask_and_dispositions(tmp_path, unusual):
    def prepare():
        if unusual:
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])
            for number in (signal.SIGHUP, signal.SIGINT, signal.SIGCHLD):
                signal.signal(number, signal.SIG_IGN)

    script = write_script(
        tmp_path,
        """
        print([line for line in open("/proc/self/status") if line[:6] in "SigBlk SigIgn SigCgt"])
        raise SystemExit(3)
        """,
    )
    plain, launched = (
        call([*command, script], cwd=tmp_path, preexec_fn=prepare)
        for command in ([sys.executable], [*STEPPROF, "run", "-q"])
    )
    assert "SigBlk" in plain.stdout
    assert (launched.returncode, launched.stdout) == (3, plain.stdout)


@pytest.mark.parametrize("interrupt", [None, signal.SIGINT, signal.SIGTERM])
def test_a_signal_during_the_report_leaves_the_status_alone(start, interrupt):
    # A full pipe holds the launcher inside its report.
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(writing, b"." * 4096)
    os.set_blocking(writing, True)
    job = start("import os; print(os.getpid()); raise SystemExit(3)", stderr=writing)
    os.close(writing)
    term = 1 << signal.SIGTERM - 1
    wait_until(lambda: not os.path.exists(f"/proc/{job.program}"))
    wait_until(lambda: not int(status_of(job.pid, "SigBlk"), 16) & term)
    for number in (signal.SIGUSR1, signal.SIGHUP, signal.SIGALRM, signal.SIGRTMIN):
        os.kill(job.pid, number)
    with open(reading, "rb") as errors:
        if interrupt is None:
            assert b"no steps were recorded" in errors.read()
        else:
            os.kill(job.pid, interrupt)
        assert job.process.wait() == 3


@pytest.mark.parametrize("status", [3, -signal.SIGUSR1])
def test_a_signal_that_lands_in_a_finalizer_still_ends_the_report(status):
    program = f"""if True:
        import signal
        from stepprof.launcher.child import run_until_interrupted
        class Finalized:
            def __del__(self):
                signal.raise_signal(signal.SIGTERM)
        def report():
            Finalized()
            print("went on", flush=True)
        run_until_interrupted(report, {status:d})
    """
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=60)
    assert (result.returncode, result.stdout, result.stderr) == (status, b"", b"")


def test_a_system_without_signal_masks(start):
    launcher = "import signal, stepprof.cli; del signal.pthread_sigmask; exit(stepprof.cli.main())"
    job = start(unheard="{signal.SIGTERM}", command=[sys.executable, "-c", launcher, "run", "-q"])
    wait_until(lambda: int(status_of(job.pid, "SigCgt"), 16) & 1 << signal.SIGTERM - 1)
    os.killpg(job.pid, signal.SIGINT)
    assert job.read() == signal.SIGINT
    os.kill(job.pid, signal.SIGTERM)
    assert job.process.wait() == -signal.SIGTERM
