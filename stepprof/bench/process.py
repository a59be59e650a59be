"""Worker processes, which may fail, hang or abort without taking the benchmark with them."""

import contextlib
import json
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from stepprof.bench.loading import clean_lines

START_TIMEOUT_S = 180.0
LOOPBACK = "127.0.0.1"
_BOOT = Path(__file__).with_name("worker") / "boot.py"
_POLL_S = 0.2
_LOG_TAIL_BYTES = 1 << 16
_FATAL_WORDS = ("check failed", "fatal", "what():", "error")  # the most telling first


class WorkerError(Exception):
    """A request failed. The message is the reason, in one line."""


class Worker:
    """One framework on one device, with a process for each rank. It restarts when it has to."""

    def __init__(
        self, framework: str, python: str, device: str = "cpu", threads: int = 1, ranks: int = 1
    ) -> None:
        self.framework, self.python = framework, python
        self.device, self.threads, self.ranks = device, threads, ranks
        self._processes: list[_Process] = []
        self._cleanup = contextlib.ExitStack()

    def start(self) -> dict[str, Any]:
        """Returns the framework's version and what it knows of the GPUs."""
        folder = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="stepprof-")))
        port = _free_port() if self.ranks > 1 else 0
        for rank in range(self.ranks):
            environment = _environment(self.python, self.threads) | {"GLOG_log_dir": str(folder)}
            if self.ranks > 1:
                environment |= _rank_environment(rank, self.ranks, port)
            try:
                process = _Process(self.python, self.framework, environment, folder / f"{rank}.log")
            except OSError as error:
                self.close()
                raise WorkerError(f"{self.python} could not be run: {error.strerror}") from error
            self._processes.append(process)
            self._cleanup.callback(process.stop)
        request = {"device": self.device, "threads": self.threads, "store": str(folder / "store")}
        try:
            return dict(self.ask("start", START_TIMEOUT_S, **request))
        except WorkerError:
            self.close()
            raise

    def ask(self, do: str, timeout_s: float, **request: Any) -> Any:
        """Send every rank the request, wait for them all, and return the first one's result."""
        if not self._processes:
            self.start()
        try:
            for process in self._processes:
                process.send({"do": do, **request})
            reply = self._collect(timeout_s)
        except BaseException:
            self.close()
            raise
        if "error" not in reply:
            return reply["result"]
        # A CUDA error poisons its process, and a failed rank leaves the others waiting.
        if self.device != "cpu" or self.ranks > 1:
            self.close()
        raise WorkerError(reply["error"])

    def _collect(self, timeout_s: float) -> dict[str, Any]:
        deadline = time.monotonic() + timeout_s
        replies: dict[_Process, dict[str, Any]] = {}
        while waiting := [process for process in self._processes if process not in replies]:
            if time.monotonic() > deadline:
                raise WorkerError(f"no answer within {timeout_s:g} s (see --timeout)")
            ready, _, _ = select.select(waiting, [], [], _POLL_S)
            for process in waiting:
                if process in ready:
                    replies[process] = process.receive()
                    if "error" in replies[process]:
                        return replies[process]
                elif not ready and process.popen.poll() is not None:  # a child holds the socket
                    raise WorkerError(process.explain_death())
        return replies[self._processes[0]]

    def close(self) -> None:
        self._cleanup.close()
        self._processes = []


class _Process:
    def __init__(self, python: str, framework: str, environment: dict[str, str], log: Path) -> None:
        self.log, self.log_start = log, 0
        self.socket, theirs = socket.socketpair()
        with theirs, log.open("wb") as output:
            self.popen = subprocess.Popen(
                [python, str(_BOOT), framework, str(theirs.fileno())],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # so that stop() also ends whatever a case started
            )

    def fileno(self) -> int:
        return self.socket.fileno()

    def send(self, request: dict[str, Any]) -> None:
        self.log_start = self.log.stat().st_size
        with contextlib.suppress(OSError):  # receive() finds out why
            self.socket.sendall(json.dumps(request).encode() + b"\n")

    def receive(self) -> dict[str, Any]:
        with contextlib.suppress(OSError, ValueError), self.socket.makefile("rb") as channel:
            return dict(json.loads(channel.readline()))
        raise WorkerError(self.explain_death())

    def explain_death(self) -> str:
        try:
            status = self.popen.wait(timeout=5)
        except subprocess.TimeoutExpired:
            return "the process stopped answering"
        with self.log.open("rb") as log:
            log.seek(max(self.log_start, self.log.stat().st_size - _LOG_TAIL_BYTES))
            lines = clean_lines(log.read().decode(errors="replace"))
        telling = [line for word in _FATAL_WORDS for line in lines if word in line.lower()]
        cause = f"exited with status {status}"
        if status < 0:
            cause = f"died of signal {-status} ({signal.strsignal(-status)})"
        return ": ".join([f"the process {cause}", *telling[:1]])

    def stop(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.popen.pid, signal.SIGKILL)
        self.popen.wait()
        self.socket.close()


def _environment(python: str, threads: int) -> dict[str, str]:
    dropped = {"RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"}
    environment = {name: value for name, value in os.environ.items() if name not in dropped}
    if python != sys.executable:  # our packages may be built for another Python or numpy
        environment.pop("PYTHONHOME", None)
        folders = environment.pop("PYTHONPATH", "").split(os.pathsep)
        kept = [f for f in folders if f and Path(f).name not in ("site-packages", "dist-packages")]
        environment["PYTHONPATH"] = os.pathsep.join(kept)
    libraries = ("OMP", "MKL", "OPENBLAS")
    return environment | {f"{library}_NUM_THREADS": str(threads) for library in libraries}


def _rank_environment(rank: int, ranks: int, port: int) -> dict[str, str]:
    interface = next((name for _, name in socket.if_nameindex() if name.startswith("lo")), "lo")
    return {
        "RANK": str(rank),
        "LOCAL_RANK": str(rank),
        "WORLD_SIZE": str(ranks),
        "MASTER_ADDR": LOOPBACK,
        "MASTER_PORT": str(port),
        "GLOO_SOCKET_IFNAME": interface,
        "NCCL_SOCKET_IFNAME": interface,
        "no_grpc_proxy": LOOPBACK,  # OneFlow's ranks meet over gRPC, which obeys http_proxy
    }


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return int(probe.getsockname()[1])
