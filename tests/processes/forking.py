"""Has `subprocess.Popen` take its process from a fork that has made the slow imports already."""

import ctypes
import inspect
import os
import pickle
import socket
import subprocess
import sys
from typing import NamedTuple

from tests.processes.commands import ROOT, imports_for, is_same_start_up

PR_SET_CHILD_SUBREAPER = 36
LONGEST_REQUEST = 1 << 18
SERVER = "__import__('tests.processes.server', fromlist=['serve']).serve()()"
FreshPopen = subprocess.Popen
prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None


class Request(NamedTuple):
    command: list[str]
    folder: str
    environment: dict[str, str]


def make_link():
    return socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)


def send_request(link, request, streams):
    socket.send_fds(link, [pickle.dumps(request)], streams)


def receive_request(link):
    """Returns a request and its three standard streams. Exits once the other end has closed."""
    data, streams, _, _ = socket.recv_fds(link, LONGEST_REQUEST, 3)
    if not data:
        os._exit(0)
    return pickle.loads(data), streams


def popen_class(fork):
    """A `Popen` that asks `fork(request, streams, preexec_fn)` for a child's id.

    If that gives None, the process starts as usual. A fork is a true child of the caller too, so
    `Popen` waits for it and signals it in its own way.
    """

    class Popen(FreshPopen):
        def _execute_child(self, *arguments):
            bound = inspect.signature(super()._execute_child).bind(*arguments).arguments
            ends = [bound[name] for name in ("p2cread", "c2pwrite", "errwrite")]
            streams = [number if end == -1 else end for number, end in enumerate(ends)]
            if _is_plain(bound) and not any(map(os.isatty, streams)):
                request = Request(
                    list(map(os.fsdecode, bound["args"])),
                    os.path.abspath(bound["cwd"] or "."),
                    dict(os.environ if bound["env"] is None else bound["env"]),
                )
                self.pid = fork(request, streams, bound["preexec_fn"])
            if self.pid is None:
                super()._execute_child(*arguments)
            else:
                self._child_created = True
                pipes = ("p2cread", "p2cwrite", "c2pread", "c2pwrite", "errread", "errwrite")
                self._close_pipe_fds(*(bound[name] for name in pipes))

    return Popen


def _is_plain(options):
    unset = ("shell", "executable", "pass_fds", "start_new_session")
    return (
        isinstance(options["args"], list | tuple)
        and not any(options[name] for name in unset)
        and all(options[name] is None for name in ("uid", "gid", "gids"))
        and all(options.get(name, -1) == -1 for name in ("umask", "process_group"))
    )


class Servers:
    """A server for each set of imports, started when it is first needed."""

    def __init__(self):
        self._environment = {**os.environ, "PYTHONPATH": str(ROOT)}
        self._umask = _umask()
        self._servers = {}

    def fork(self, request, streams, prepare):
        is_usual = prepare is None and _umask() == self._umask
        if not (prctl and is_usual and is_same_start_up(request.environment, self._environment)):
            return None
        modules = imports_for(request.command, request.folder)
        if modules is None:
            return None
        if modules not in self._servers:
            self._servers[modules] = self._start(modules)
        _, link = self._servers[modules]
        # The server forks twice and the process in between exits, so its child becomes ours.
        prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        try:
            send_request(link, request, streams)
            answer = link.recv(32)
        finally:
            prctl(PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)
        assert answer, f"the server that imports {modules} has ended"
        return int(answer)

    def stop(self):
        for process, link in self._servers.values():
            link.close()
            process.wait()

    def _start(self, modules):
        link, far_end = make_link()
        with far_end:
            command = [sys.executable, "-c", SERVER, *modules]
            return FreshPopen(command, cwd=ROOT, env=self._environment, stdin=far_end), link


def _umask():
    mask = os.umask(0o077)
    os.umask(mask)
    return mask
