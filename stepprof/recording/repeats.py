"""Chooses the notes that are written a second time, so that damage to one batch spares the rest."""

import json
from collections import deque
from itertools import takewhile
from typing import Any

# Later rows, or the whole run, depend on these. Any other note is about one moment.
LASTING_NOTES = frozenset(
    """header table frame stack place call call_site module loader info skipped after
    until""".split()  # noqa: SIM905
)
DISTANCE_BYTES = 4096  # A disk loses whole blocks, and no block holds both copies.


class Repeats:
    def __init__(self) -> None:
        self._written_bytes = 0
        # For each write, the count of written bytes at which its notes are due, and their JSON.
        self._waiting: deque[tuple[int, str]] = deque()

    def due(self, notes: list[list[Any]]) -> tuple[int, bytes]:
        """How many writes' notes to repeat before a batch with `notes`, and their JSON list."""
        waiting = list(self._waiting)
        if not any(note[0] == "end" for note in notes):
            waiting = list(takewhile(lambda each: each[0] <= self._written_bytes, waiting))
        return len(waiting), f"[{','.join(text for _, text in waiting)}]".encode()

    def after_write(self, size: int, notes: list[list[Any]], repeated: int = 0) -> None:
        """`size` bytes were written, with `notes` and the repeats of `repeated` earlier writes."""
        self._written_bytes += size
        if lasting := [note for note in notes if note[0] in LASTING_NOTES]:
            text = json.dumps(lasting, separators=(",", ":"))[1:-1]
            self._waiting.append((self._written_bytes + DISTANCE_BYTES, text))
        for _ in range(repeated):
            self._waiting.popleft()
