"""One process, from entering it until it has said that every patch is gone."""

import contextlib
import os
import socket
import struct
import time
from collections.abc import Callable
from typing import Any

from stepprof.capture.control.attachment import Position
from stepprof.capture.control.link import Link
from stepprof.capture.patching.ownership import PACKAGE_FOLDER
from stepprof.launcher import processes
from stepprof.launcher.attaching.entering import Debugger, has_remote_exec, remote_exec
from stepprof.launcher.attaching.targets import Refusal, Target
from stepprof.version import __version__

ANSWER_S = 10.0
# A main thread that is waiting never runs its pending call, so gdb tries again after this long.
RETRY_S = 3.0


class Visit:
    """`get_request` is called once the process answers, for the options and the count of steps."""

    def __init__(self, target: Target, get_request: Callable[[], tuple[str, int | None]]) -> None:
        self.target, self._get_request = target, get_request
        self.began = self._tried_at = time.monotonic()
        self.rank: int | None = None  # It is None until the process records.
        self.world_size, self.has_optimizer = 1, False
        self.first_steps: list[Position] = []
        self.is_over = self.has_let_go = False
        self.refusal: Refusal | None = None
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
        self._link: Link | None = None
        self._debugger: Debugger | None = None
        self._has_tried = False

    def poll(self) -> None:
        if self.is_over:
            return
        try:
            if not self._has_tried:
                self._enter()
            self._accept()
            if self._debugger is not None and self._debugger.has_finished():
                self._debugger, self._tried_at = None, time.monotonic()
            if self._link is None:
                self._keep_trying()
            else:
                for kind, *values in self._link.receive(0):
                    self._hear(kind, values)
            # The socket stays open after the process has ended if its children have inherited it.
            if self.rank is not None and not self._is_running():
                self.close()
        except Refusal as refusal:
            self.refusal = refusal
            self.close()
        except (EOFError, ConnectionError):
            self.close()

    def send(self, *message: object) -> None:
        if self._link is not None:
            with contextlib.suppress(OSError):
                self._link.send(*message)

    def ask_to_stop(self) -> None:
        if self._link is None:
            self.close()
        else:
            with contextlib.suppress(OSError):
                self._link.socket.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        self.is_over = True
        self._listener.close()
        if self._link is not None:
            self._link.socket.close()
        debugger, self._debugger = self._debugger, None
        if debugger is not None:
            debugger.close()

    def _enter(self) -> None:
        pid, self._has_tried = self.target.pid, True
        self.target.check()
        try:
            self._listener.bind(f"\0stepprof-attach-{pid}")
        except OSError:
            raise Refusal(pid, "another `stepprof attach` is at work on it: end that") from None
        self._listener.listen()
        self._listener.setblocking(False)
        if has_remote_exec(self.target):
            remote_exec(self.target)
            print(f"Entering {pid} with sys.remote_exec. It will not pause.", flush=True)
        else:
            self._use_gdb()

    def _use_gdb(self) -> None:
        self._debugger = Debugger(self.target)
        print(
            f"Entering {self.target.pid} with gdb. It will pause, usually for under a second.",
            flush=True,
        )

    def _keep_trying(self) -> None:
        now, pid = time.monotonic(), self.target.pid
        if not self._is_running():
            raise Refusal(pid, "it has ended")
        if now - self.began > ANSWER_S:
            reason = f"it has not answered in {ANSWER_S:.0f} s, so it may be idle or stuck in C"
            raise Refusal(pid, f"{reason}: `py-spy dump --pid {pid}` shows where")
        if self._debugger is None and now - self._tried_at > RETRY_S:
            try:
                self._use_gdb()
            except Refusal:
                if now - self.began > ANSWER_S - RETRY_S:  # Until then, the first try may succeed.
                    raise

    def _accept(self) -> None:
        """Anyone can call this address, and an earlier try may bring the job here twice."""
        with contextlib.suppress(BlockingIOError):
            caller, _ = self._listener.accept()
            credentials = caller.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
            pid, user, _ = struct.unpack("iII", credentials)
            if self._link is None and (pid, user) == (self.target.pid, os.geteuid()):
                self._link = Link(caller)
                caller.sendall(os.fsencode(os.path.realpath(PACKAGE_FOLDER)))
            else:
                caller.close()

    def _hear(self, kind: str, values: list[Any]) -> None:
        pid = self.target.pid
        if kind == "refused":
            raise Refusal(pid, values[0])
        if kind == "hello":
            if values[0] != __version__:
                raise Refusal(pid, f"it has loaded stepprof {values[0]}: attach with that version")
            self.send("record", *self._get_request())
        elif kind == "recording":
            self.rank, self.world_size, self.has_optimizer = values
        elif kind == "steps":
            self.first_steps = [Position(*each) for each in values]
        elif kind == "stopped":
            self.has_let_go = True
            self.close()

    def _is_running(self) -> bool:
        return processes.is_running(processes.fields(self.target.pid))
