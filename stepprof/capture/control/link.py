"""The messages between `stepprof attach` and a job: one JSON list to a line."""

import json
from typing import Any

SEND_TIMEOUT_S = 5.0


class Link:
    def __init__(self, socket: Any) -> None:
        self.socket = socket
        self._unfinished = b""

    def send(self, *message: object) -> None:
        self.socket.settimeout(SEND_TIMEOUT_S)
        self.socket.sendall(json.dumps(message).encode() + b"\n")

    def receive(self, timeout_s: float) -> list[list[Any]]:
        """Whatever arrives in that time. It raises EOFError once the other side has closed."""
        self.socket.settimeout(timeout_s)
        try:
            data = self.socket.recv(1 << 16)
        except (TimeoutError, BlockingIOError):
            return []
        if not data:
            raise EOFError
        *lines, self._unfinished = (self._unfinished + data).split(b"\n")
        # A job that could not load stepprof has no `json` either, and says why in plain words.
        return [json.loads(e) if e[:1] == b"[" else ["refused", e.decode()] for e in lines]
