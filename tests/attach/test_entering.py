"""gdb enters any thread of any Python, and no signal to our processes harms the job."""

import contextlib
import os
import random
import re
import shutil
import signal
import socket
import struct
import subprocess
import sys
import time

import pytest

from stepprof.launcher import processes
from stepprof.launcher.attaching import detour
from stepprof.launcher.attaching.entering import Debugger
from stepprof.launcher.attaching.placement import place_detour
from stepprof.launcher.attaching.targets import Refusal, Target
from tests.attach.conftest import PROGRAM

PYTHON = os.environ.get("STEPPROF_JOB_PYTHON", sys.executable)
USUAL = [signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1]
# These end no process.
LEFT_OUT = {signal.SIGSTOP, signal.SIGCHLD, signal.SIGCONT, signal.SIGURG, signal.SIGWINCH}
ENDING = sorted(signal.valid_signals() - LEFT_OUT)
slow = pytest.mark.slow


class PlainJob:
    def __init__(self, start_job, folder, shape, python):
        self.shape, self.gate = shape, folder / "gate"
        os.mkfifo(self.gate) if shape == "blocked" else self.gate.write_bytes(bytes(4))
        self.job = start_job(python, PROGRAM.with_name("plain.py"), shape)
        self.pid, self.wait_until = self.job.pid, self.job.wait_until
        if shape == "blocked":
            self.wait_until(lambda: processes.fields(self.pid)["State"][0] == "S")
        elif shape == "computing":
            ticks = self.processor_ticks()
            self.wait_until(lambda: self.processor_ticks() > ticks + 3)
        self.placement = place_detour(Target.read(self.pid))
        self.slots_before = self.slots()

    def processor_ticks(self):
        return int(processes.read(self.pid, "stat").split()[13])

    def read(self, address, size):
        with open(f"/proc/{self.pid}/mem", "rb", buffering=0) as memory:
            return os.pread(memory.fileno(), size, address)

    def slots(self):
        return [self.read(each.slot, 8) for each in self.placement.redirections]

    def is_redirected(self):
        entries = [struct.pack("<Q", each.entry) for each in self.placement.redirections]
        return any(slot == entry for slot, entry in zip(self.slots(), entries, strict=True))

    def code(self):
        """All of its machine code, except the detour."""
        code = {}
        for span in re.findall(r"^(\w+)-(\w+) r-xp.* /", Target.read(self.pid).maps, re.MULTILINE):
            start, end = (int(each, 16) for each in span)
            end = self.placement.address if start <= self.placement.address < end else end
            code[start] = hash(self.read(start, end - start))
        return code

    def is_awaited(self):
        is_armed = self.read(self.placement.table["is_armed"], 1) == b"\1"
        return is_armed and self.is_redirected() and self.state() in "RS"

    def state(self):
        return processes.fields(self.pid)["State"][0]

    def start_debugger(self):
        return Debugger(Target.read(self.pid))

    def enter(self):
        """Returns once the job has called back."""
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(f"\0stepprof-attach-{self.pid}")
            listener.listen()
            listener.settimeout(60)
            self.wait_until(self.start_debugger().has_finished)
            listener.accept()[0].close()

    def assert_let_go(self):
        assert processes.fields(self.pid)["TracerPid"] == "0"
        assert self.state() not in "Tt" and not self.is_redirected()

    def finish_unharmed(self):
        if self.shape == "blocked":
            self.gate.write_text("")
        elif self.shape == "computing":
            with open(self.gate, "r+b") as gate:
                gate.write(struct.pack("<i", 1))
        self.job.finish_unharmed()


@pytest.fixture
def plain_job(start_job, tmp_path):
    return lambda shape, python=PYTHON: PlainJob(start_job, tmp_path, shape, python)


def kill_with_its_keeper(debugger):
    for process in (debugger._keeper, debugger._process):
        process.kill()
        process.wait()
    debugger.close()


@pytest.mark.parametrize("is_static", [False, True])
@pytest.mark.parametrize("shape", ["busy", "in_join"])
def test_it_enters_again_and_again(plain_job, request, shape, is_static):
    job = plain_job(shape, request.getfixturevalue("newest_python") if is_static else PYTHON)
    code = job.code()
    for _ in range(2):
        job.enter()
        job.assert_let_go()
    assert code.items() <= job.code().items()
    job.finish_unharmed()


@pytest.mark.parametrize(
    "numbers", [[*USUAL, signal.SIGKILL], pytest.param(ENDING, marks=slow)], ids=["usual", "all"]
)
def test_a_waiting_gdb_ends_on_a_signal_and_leaves_nothing(plain_job, numbers):
    job = plain_job("blocked")
    for number in numbers:
        debugger = job.start_debugger()
        job.wait_until(job.is_awaited)
        debugger._process.send_signal(number)
        with pytest.raises(Refusal, match="gdb was ended"):
            job.wait_until(debugger.has_finished)
        job.assert_let_go()
        assert job.slots() == job.slots_before
    job.finish_unharmed()


@pytest.mark.parametrize("shape", ["blocked", "computing"])
def test_a_waiting_job_holds_no_breakpoint_and_needs_no_clean_up(plain_job, shape):
    job = plain_job(shape)
    code, debugger = job.code(), job.start_debugger()
    job.wait_until(job.is_awaited)
    assert job.code() == code
    kill_with_its_keeper(debugger)
    assert job.is_redirected()
    job.finish_unharmed()


def test_a_later_attach_removes_what_a_killed_one_has_left(plain_job):
    job = plain_job("blocked")
    first = job.start_debugger()
    job.wait_until(job.is_awaited)
    kill_with_its_keeper(first)
    second = job.start_debugger()
    job.wait_until(lambda: b"Catchpoint" in os.pread(second._output.fileno(), 9999, 0))
    second.close()
    job.assert_let_go()
    assert job.slots() == job.slots_before
    job.finish_unharmed()


@pytest.mark.parametrize(
    "number",
    [
        signal.SIGTERM,
        signal.SIGKILL,
        *(pytest.param(each, marks=slow) for each in USUAL[1:]),
    ],
)
@pytest.mark.skipif(hasattr(sys, "remote_exec"), reason="this Python needs no gdb")
def test_a_signal_to_the_attacher_and_all_below_it(plain_job, number):
    job = plain_job("blocked")
    attacher = job.job.start_attacher("Entering")
    job.wait_until(job.is_awaited)
    below = [pid for level in processes.generations(attacher.pid) for pid in level]
    assert int(processes.fields(job.pid)["TracerPid"]) in below
    assert all(os.getsid(pid) != attacher.pid for pid in below)
    for pid in [*below, attacher.pid] * 3:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)
    attacher.communicate(timeout=100)
    job.wait_until(lambda: not any(processes.is_running(processes.fields(pid)) for pid in below))
    if number != signal.SIGKILL:
        job.assert_let_go()
    job.finish_unharmed()


@pytest.mark.parametrize("times", [6, pytest.param(60, marks=slow)])
@pytest.mark.parametrize("shape", ["crowded", "in_join"])
def test_gdb_may_get_any_signal_while_it_holds_a_busy_job(plain_job, shape, times):
    job, chance = plain_job(shape), random.Random(0)
    for attempt in range(times):
        debugger = job.start_debugger()
        gdb = debugger._process
        while processes.fields(job.pid)["TracerPid"] == "0" and gdb.poll() is None:
            pass
        time.sleep(chance.uniform(0, 0.02))
        for _ in range(chance.randint(1, 3)):
            gdb.send_signal(chance.choice(USUAL) if attempt % 2 else signal.SIGKILL)
        gdb.wait(60)
        debugger.close()
        job.assert_let_go()
        # Its parent, such as a shell, would take even a short stop for a Ctrl-Z.
        was_stopped = os.waitid(os.P_PID, job.pid, os.WCONTINUED | os.WNOHANG) is not None
        assert gdb.returncode == -signal.SIGKILL or not was_stopped
    job.enter()
    job.finish_unharmed()


def test_a_job_is_continued_if_gdb_dies_while_stopping_it(plain_job, tmp_path, monkeypatch):
    """The real moment lasts microseconds, so a stand-in for gdb dies in it, and leaves a child."""
    job, gdb = plain_job("busy"), tmp_path / "gdb"
    child = tmp_path / "child"
    gdb.write_text(f"#!/bin/sh\nsleep 200 & echo $! >'{child}'\nkill -STOP {job.pid}\nkill -9 $$\n")
    gdb.chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    with pytest.raises(Refusal, match="gdb was ended"):
        job.wait_until(job.start_debugger().has_finished)
    job.assert_let_go()
    job.wait_until(lambda: not processes.is_running(processes.fields(int(child.read_text()))))
    job.finish_unharmed()


def test_the_job_s_own_signal_reaches_it_while_gdb_waits(plain_job):
    job = plain_job("blocked")
    debugger = job.start_debugger()
    job.wait_until(job.is_awaited)
    job.job.process.terminate()
    assert job.job.process.wait(60) == -signal.SIGTERM
    for process in (debugger._process, debugger._keeper):
        process.wait(60)
    with pytest.raises(Refusal, match="it has ended"):
        debugger.has_finished()


@slow
def test_a_gdb_that_does_not_end_is_killed(plain_job):
    job = plain_job("blocked")
    debugger = job.start_debugger()
    job.wait_until(job.is_awaited)
    debugger._process.send_signal(signal.SIGSTOP)
    job.wait_until(lambda: processes.fields(debugger._process.pid)["State"][0] == "T")
    debugger.close()
    assert debugger._process.wait(60) == -signal.SIGKILL
    job.assert_let_go()
    job.finish_unharmed()


@pytest.mark.usefixtures("start_job")
@pytest.mark.skipif(not shutil.which("as"), reason="needs an assembler")
def test_the_detour_s_bytes_are_its_instructions(tmp_path):
    lines = [".intel_syntax noprefix", f"SYS_getppid = {detour.SYS_GETPPID}"]
    lines += [f"table_{name}: .quad 0" for name in detour.TABLE]
    for label, instruction in re.findall(r"^ +([\w.]+) +\w+ +(.*)", detour.LISTING, re.MULTILINE):
        instruction = re.sub(rf"\[({'|'.join(detour.TABLE)})]", r"[rip + table_\1]", instruction)
        lines.append(instruction if label == "." else f"{label}: {instruction}")
    (tmp_path / "detour.s").write_text("\n".join(lines) + "\n")
    for command in ("as -al detour.s -o detour.o", "objcopy -O binary -j .text detour.o detour"):
        subprocess.run(command.split(), cwd=tmp_path, check=True)
    assert (tmp_path / "detour").read_bytes() == detour.link(dict.fromkeys(detour.TABLE, 0))
