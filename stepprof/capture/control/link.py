"""The messages between `stepprof attach` and a job: one JSON list to a line."""

import json
import time
from typing import Any

from stepprof.capture.core.threads import collector_pause
from stepprof.recording.descriptors import identify

SEND_TIMEOUT_S = 5.0
POLL_S = 0.02


class Link:
    """The job may close the socket's descriptor and use its number for a file of its own.

    So the descriptor is checked before each use, and no read waits with that number in hand.
    """

    def __init__(self, socket: Any) -> None:
        self.socket = socket
        self._identity = identify(socket.fileno())
        self._unfinished = b""

    def send(self, *message: object) -> None:
        self.check_descriptor()
        self.socket.settimeout(SEND_TIMEOUT_S)
        self.socket.sendall(json.dumps(message).encode() + b"\n")

    def receive(self, timeout_s: float) -> list[list[Any]]:
        """Whatever arrives in that time. It raises EOFError once the other side has closed."""
        deadline = time.monotonic() + timeout_s
        while (data := self._read()) is None:
            if time.monotonic() >= deadline:
                return []
            collector_pause.rest(time.sleep, POLL_S)
        if not data:
            raise EOFError
        *lines, self._unfinished = (self._unfinished + data).split(b"\n")
        # A job that could not load stepprof has no `json` either, and says why in plain words.
        return [json.loads(e) if e[:1] == b"[" else ["refused", e.decode()] for e in lines]

    def check_descriptor(self) -> None:
        """A socket that has lost it is detached, so that closing the socket closes nothing."""
        if self.socket.fileno() < 0 or identify(self.socket.fileno()) != self._identity:
            self.socket.detach()
            raise EOFError

    def _read(self) -> bytes | None:
        self.check_descriptor()
        self.socket.settimeout(0)
        try:
            return bytes(self.socket.recv(1 << 16))
        except BlockingIOError:
            return None
