"""Ends what is left of a job once its ranks have made the steps that `run --steps` asked for."""

import contextlib
import os
import signal
import sys
import threading
import time
from collections.abc import Collection

from stepprof.cli import processes
from stepprof.recording.folders import ranks_with_enough
from stepprof.stderr import say

PR_SET_CHILD_SUBREAPER = 36
GRACE_S = 10.0  # The program's own clean-up may take this long, and longer while it writes.
ORPHAN_GRACE_S = 1.0
KILL_AFTER_S = 3.0
SAVING_BYTES = 1 << 20
POLL_S = 0.1


class Leftovers:
    """It is made before the program starts, so that the program's orphans become our children."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._program: int | None = None
        self._spared: Collection[int] = ()
        self._program_ended = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)
        if sys.platform == "linux":
            import ctypes

            ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)

    def watch(self, program: int, spared: Collection[int]) -> None:
        self._program, self._spared = program, spared
        self._thread.start()

    def finish(self) -> bool:
        """Call it when the program has ended. False if it ended before it had made the steps."""
        self._program = None
        self._program_ended.set()
        self._thread.join()
        return ranks_with_enough(self._folder) > 0

    def _watch(self) -> None:
        while not self._program_ended.wait(POLL_S) and not ranks_with_enough(self._folder):
            pass
        if not ranks_with_enough(self._folder) or self._end_by_themselves():
            return
        if self._program is not None:
            say(f"stepprof: the program is still running {GRACE_S:.0f} s later, and is ended")
        for number in (signal.SIGTERM, getattr(signal, "SIGKILL", signal.SIGTERM)):
            for pid in self._running():
                with contextlib.suppress(OSError):
                    os.kill(pid, number)
            deadline = time.monotonic() + KILL_AFTER_S
            while self._running() and time.monotonic() < deadline:
                time.sleep(POLL_S)

    def _end_by_themselves(self) -> bool:
        """A process that is writing much may be saving a checkpoint, which must not be cut off."""
        since, written = time.monotonic(), dict[int, int]()
        while running := self._running():
            now = time.monotonic()
            for pid in running:
                total = int(processes.fields(pid, "io").get("wchar", 0))
                if total > written.setdefault(pid, total) + SAVING_BYTES:
                    since, written[pid] = now, total
            if now - since > (ORPHAN_GRACE_S if self._program is None else GRACE_S):
                return False
            time.sleep(POLL_S)
        return True

    def _running(self) -> set[int]:
        below = {pid for generation in processes.generations(os.getpid()) for pid in generation}
        return below.union(filter(None, [self._program])).difference(self._spared)
