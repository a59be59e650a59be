"""Where attaching is not possible, it says why in one line, and the process runs on."""

import ctypes
import os
import platform
import signal
import struct
import subprocess
import sys
import sysconfig

import pytest

from stepprof.launcher import processes
from stepprof.launcher.attaching.entering import ARRIVAL
from stepprof.launcher.attaching.targets import Refusal, Target
from tests.attach.conftest import PROGRAM
from tests.support import ROOT, call, stepprof

PR_SET_DUMPABLE, PR_CAPBSET_DROP, CAP_SYS_PTRACE = 4, 24, 19
READY = "import ctypes, sys, time; print('ready', flush=True)\n"
BUSY = "while True: time.sleep(0.01)"


def assert_refused(job, words, **options):
    result = job.attach(**options)
    assert result.returncode == 2, result.stdout + result.stderr
    assert len(result.stderr.splitlines()) == 1 and words in result.stderr, result.stderr
    assert not (job.folder / "out").exists()
    assert job.process.poll() is None and processes.fields(job.pid)["TracerPid"] == "0"
    assert job.errors == ""


def test_a_process_that_is_not_python(start_job):
    assert_refused(start_job("sh", "-c", "echo ready; exec sleep 600"), "not Python")


@pytest.mark.slow
@pytest.mark.parametrize("loop", [BUSY, "while True: str(time.time())"])
def test_a_python_without_a_framework(start_job, loop):
    if loop != BUSY and not sysconfig.get_config_var("Py_ENABLE_SHARED"):
        pytest.skip("a static Python inlines its allocator, so gdb needs a release of the GIL")
    job = start_job(sys.executable, "-c", READY + loop)
    assert_refused(job, "neither PyTorch nor")


@pytest.mark.slow
@pytest.mark.parametrize("is_newest", [False, True])
def test_a_process_that_is_stuck_in_c_goes_on_when_it_wakes(
    start_job, tmp_path, request, is_newest
):
    python = request.getfixturevalue("newest_python") if is_newest else sys.executable
    os.mkfifo(tmp_path / "gate")
    job = start_job(python, "-c", READY + "print(ctypes.PyDLL(None).open(b'gate', 0) > 0)")
    assert_refused(job, "stuck in C")
    (tmp_path / "gate").write_text("")
    assert job.process.communicate(timeout=60)[0] == "True\n"
    assert (job.process.returncode, job.errors) == (0, "")


def test_a_program_for_another_processor(start_job, tmp_path):
    """It is a 32-bit program with Python's name, which only calls `pause`."""
    code, base, headers_size = bytes.fromhex("b81d000000 cd80 ebf7"), 0x8048000, 52 + 32
    size = headers_size + len(code)
    header = b"\x7fELF\1\1\1".ljust(16, b"\0")
    header += struct.pack("<HHIIIIIHHH6x", 2, 3, 1, base + headers_size, 52, 0, 0, 52, 32, 1)
    segment = struct.pack("<8I", 1, 0, base, base, size, size, 5, 4096)
    python = tmp_path / "python3.11"
    python.write_bytes(header + segment + code)
    python.chmod(0o700)
    try:
        subprocess.run([python], timeout=0.1)
    except OSError:
        pytest.skip("this kernel runs no 32-bit programs")
    except subprocess.TimeoutExpired:
        pass
    job = start_job("sh", "-c", 'echo ready; exec "$0"', python)
    job.wait_until(lambda: processes.read(job.pid, "comm") == "python3.11\n")
    assert_refused(job, "not an x86-64 program")


def test_a_machine_with_another_processor(start_job, monkeypatch):
    job = start_job(sys.executable, "-c", READY + BUSY)
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    with pytest.raises(Refusal, match="tested on no other"):
        Target.read(job.pid).check()


def test_a_denial(start_job):
    def give_up_the_right():
        ctypes.CDLL(None).prctl(PR_CAPBSET_DROP, CAP_SYS_PTRACE, 0, 0, 0)

    private = f"import ctypes; ctypes.CDLL(None).prctl({PR_SET_DUMPABLE}, 0, 0, 0, 0)\n"
    job = start_job(sys.executable, "-c", private + READY + BUSY)
    assert_refused(job, "does not allow ptrace", preexec_fn=give_up_the_right)


def test_a_python_that_forbids_it(start_job):
    job = start_job(sys.executable, "-c", READY + BUSY, PYTHON_DISABLE_REMOTE_DEBUG="1")
    assert_refused(job, "forbids it")


def test_a_stopped_process(start_job):
    job = start_job(sys.executable, "-c", READY + BUSY)
    job.process.send_signal(signal.SIGSTOP)
    job.wait_until(lambda: processes.fields(job.pid)["State"][0] == "T")
    assert_refused(job, "kill -CONT")
    job.process.kill()


@pytest.mark.skipif(hasattr(sys, "remote_exec"), reason="this Python needs no gdb")
def test_without_gdb(start_job):
    assert_refused(start_job(sys.executable, "-c", READY + BUSY), "install gdb", env={"PATH": ""})


@pytest.mark.slow
def test_a_job_that_is_being_recorded(start_job):
    words = ["env", f"PYTHONPATH={ROOT}", sys.executable, "-m", "stepprof", "run", PROGRAM, "train"]
    assert_refused(start_job(*words), "stepprof watch")


@pytest.mark.skipif(sys.platform != "linux" or os.geteuid() != 0, reason="needs a second user")
def test_a_listener_of_another_user_is_not_believed(tmp_path):
    """The job may arrive after the attacher has gone, and anyone can then take its address."""
    program = f"""if True:
        import os, socket, sys, threading, time
        sys.modules["torch"] = sys
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(f"\\0stepprof-attach-{{os.getpid()}}")
        os.seteuid(int(sys.argv[1]))
        listener.listen()
        os.seteuid(0)
        exec(open({str(ARRIVAL)!r}).read(), {{}})
        caller, _ = listener.accept()
        try:
            caller.sendall({os.fsencode(tmp_path)!r})
            caller.recv(999)
        except OSError:
            pass
    """
    (tmp_path / "__init__.py").write_text("print('loaded')")
    outputs = [call([sys.executable, "-c", program, user]) for user in (0, 65534)]
    assert [(each.returncode, each.stdout) for each in outputs] == [(0, "loaded\n"), (0, "")]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["99999999"], "no such process"),
        (["train.py"], "invalid int"),
        (["0", "--steps", "x"], "200"),
    ],
)
def test_bad_arguments(tmp_path, arguments, words):
    result = stepprof("attach", *arguments, cwd=tmp_path)
    assert (result.returncode, result.stdout) == (2, "")
    assert len(result.stderr.splitlines()) == 1 and words in result.stderr
