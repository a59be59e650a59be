"""Ends what is left of a job once its ranks have made the steps that `run --steps` asked for."""

import contextlib
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Collection

from stepprof.capture.control.stopping import board, process_tree
from stepprof.capture.control.stopping.board import Board
from stepprof.capture.control.stopping.save_files import LONGEST_QUIET_S, Patience, SaveFiles
from stepprof.capture.control.stopping.save_watch import UNCLEAR_WORK, UNCLEAR_WORK_S
from stepprof.recording.folders import ranks_with_enough
from stepprof.stderr import say

PR_SET_CHILD_SUBREAPER = 36
GRACE_S = 10.0  # The program's own clean-up may take this long, and longer while it saves.
ORPHAN_GRACE_S = 1.0
AFTER_SAVE_S = 3.0  # The next file of a save may follow.
FLUSH_S = 2.0
KILL_AFTER_S = 3.0
SAY_AFTER_S = 3.0
SAVING_BYTES = 1 << 20
POLL_S = 0.05
INTERRUPTS = (signal.SIGINT, signal.SIGTERM)


class Leftovers:
    """Create this before the program starts, so that the program's orphans become our children."""

    def __init__(self, folder: str, notes: Board, started: float) -> None:
        self.interrupted_by: int | None = None
        self._folder, self._notes, self._files = folder, notes, SaveFiles(notes, started)
        self.program = 0
        self._spared: Collection[int] = ()
        self._written: dict[int, int] = {}
        self._program_ended = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)
        if sys.platform == "linux":
            import ctypes

            ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)

    def watch(self, program: int, spared: Collection[int]) -> None:
        self.program, self._spared = program, spared
        self._thread.start()

    def hear_signal(self, number: int) -> None:
        """Notes an interrupt after the stop. Earlier signals are only passed to the program."""
        is_interrupt = number in INTERRUPTS and signal.getsignal(number) != signal.SIG_IGN
        if is_interrupt and self._has_stopped():
            self.interrupted_by = number

    def finish(self, status: int) -> bool:
        """Waits for the rest of the job. Returns False if the program ended before its steps."""
        self._notes.post(board.STATUS, self.program, status)
        self._program_ended.set()
        while self._thread.is_alive():
            self._thread.join(POLL_S)
            for number in signal.sigpending() if hasattr(signal, "sigpending") else ():
                self.hear_signal(number)
        self._reap()
        return self._has_stopped()

    def _has_stopped(self) -> bool:
        return bool(self._notes.pids(board.STOPPED)) or ranks_with_enough(self._folder) > 0

    def _watch(self) -> None:
        while not self._program_ended.wait(2 * POLL_S) and not self._has_stopped():
            pass
        if self._has_stopped() and not self._end_by_themselves():
            self._end_all()

    def _end_by_themselves(self) -> bool:
        began = time.monotonic()
        since, busy_until, patience, has_said = began, began, Patience(), False
        while (running := self._running()) and self.interrupted_by is None:
            now = time.monotonic()
            is_stopping, is_orphaned = self._is_still_stopping(running), self._is_orphaned(running)
            if self._has_written_much(running) or is_stopping:
                since = now
            grace = ORPHAN_GRACE_S if is_orphaned else GRACE_S
            reason, state = self._reason_to_wait(running)
            # A process that hangs with the GIL cannot withdraw its note, so waiting has a limit.
            limit = UNCLEAR_WORK_S if reason.startswith(UNCLEAR_WORK) else LONGEST_QUIET_S
            if reason and patience.lasts((reason, state), limit):
                busy_until = now + min(grace, AFTER_SAVE_S)
                is_held_up = is_stopping or now > since + grace
                if is_held_up and not has_said and now - began > SAY_AFTER_S:
                    has_said = True
                    say(f"stepprof: waiting for {reason}; Ctrl-C ends the program at once")
            self._keep_shells_frozen(running)
            if now > max(since + grace, busy_until):
                if not is_orphaned:
                    say("stepprof: the program is still running after its stop, and is ended")
                return False
            time.sleep(POLL_S)
        return not running

    def _is_orphaned(self, running: set[int]) -> bool:
        """Only processes that the program has left behind are running."""
        stopped = self._notes.pids(board.STOPPED) & running
        return self._program_ended.is_set() and not stopped

    def _is_still_stopping(self, running: set[int]) -> bool:
        """Whether a process has made its steps, but has not yet begun its clean-up."""
        return bool((running & self._notes.pids(board.STOPPED)) - self._notes.pids(board.GUARDED))

    def _reason_to_wait(self, running: set[int]) -> tuple[str, object]:
        """Returns the reason in words, and a value that changes while the work makes progress."""
        if files := self._files.held_by(running):
            return f"a save of {min(files)}", files
        for pid in running & self._notes.pids(board.SAVING):
            sign = self._notes.details(board.SAVING, pid) or "a save"
            return f"{sign} in process {pid}", dict(self._written)
        for pid in (running & self._notes.pids(board.TRAINS)) - self._notes.pids(board.STOPPED):
            return f"process {pid} to make its steps", dict(self._written)
        return "", None

    def _has_written_much(self, running: set[int]) -> bool:
        """A process that writes much may be sending a checkpoint over the network."""
        has_grown = False
        for pid in running:
            total = process_tree.bytes_written(pid)
            if total > self._written.setdefault(pid, total) + SAVING_BYTES:
                has_grown, self._written[pid] = True, total
        return has_grown

    def _keep_shells_frozen(self, running: set[int]) -> None:
        """Keeps launch scripts from running their next command.

        A shell is killed only after training has ended, since a supervisor may react to its death.
        """
        is_training = running & (self._notes.pids(board.TRAINS) | self._notes.pids(board.STOPPED))
        for pid in running & self._notes.pids(board.FROZEN):
            children = self._notes.children_towards_stop(pid)
            if is_training or not children or children & running:
                process_tree.send(pid, signal.SIGSTOP)  # `fg` would have continued it.
            else:
                self._notes.post(board.EXCUSED, pid)
                process_tree.send(pid, signal.SIGKILL)
        self._reap()

    def _reap(self) -> None:
        """The children of a killed shell are ours, and only their statuses tell how they ended."""
        for pid in {each for chain in self._notes.all_details(board.STOPPED) for each in chain}:
            if pid != self.program and sys.platform == "linux":
                with contextlib.suppress(ChildProcessError):
                    # A process shows as ended a moment before its last thread has gone.
                    flags = os.WNOHANG if process_tree.is_running(pid) else 0
                    ended, status = os.waitpid(pid, flags)
                    if ended:
                        self._notes.post(board.STATUS, pid, os.waitstatus_to_exitcode(status))

    def _end_all(self) -> None:
        self._ask_to_flush()
        frozen = self._notes.pids(board.FROZEN)
        for number in (signal.SIGTERM, getattr(signal, "SIGKILL", signal.SIGTERM)):
            # All are excused first, since the end of one can make another fail.
            for pid in (running := self._running()):
                self._notes.post(board.EXCUSED, pid)
            for pid in running:
                process_tree.send(pid, signal.SIGKILL if pid in frozen else number)
            _wait_while(self._running, KILL_AFTER_S)

    def _ask_to_flush(self) -> None:
        asked = set(filter(process_tree.takes_notice, self._running()))
        for pid in asked:
            self._notes.post(board.FLUSH, pid)
            process_tree.send(pid, process_tree.NOTICE)
        _wait_while(lambda: self._notes.pids(board.FLUSH) & self._running(), FLUSH_S)

    def _running(self) -> set[int]:
        below = set(process_tree.descendants(os.getpid()))
        if not self._program_ended.is_set():
            below.add(self.program)
        return below.difference(self._spared)


def _wait_while(condition: Callable[[], object], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while condition() and time.monotonic() < deadline:
        time.sleep(POLL_S)
