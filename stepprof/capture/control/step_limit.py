"""Ends the program after a number of steps, for `stepprof run --steps`."""

import atexit
import os
import sys
import threading
import time

from stepprof.capture.ownership import ignoring
from stepprof.capture.recorder import Recorder
from stepprof.recording import folders

WAIT_FOR_RANKS_S = 5.0
POLL_S = 0.01


class EnoughSteps(SystemExit):
    """It leaves the loop as `sys.exit(0)` would, so the program's own clean-up runs."""


def has_real_steps(recorder: Recorder) -> bool:
    """Until its first update, a program with an optimizer only prepares, validates or accumulates.

    A loop that calls no model is taken for preparation too.
    """
    finder = recorder.finder
    if not finder.awaits_update:
        return True
    return finder.has_seen_model and not recorder.meters.adapter.has_optimizer()


class StepLimit:
    def __init__(self, recorder: Recorder) -> None:
        count, folder = recorder.options.steps, recorder.options.run_folder
        assert count is not None and folder is not None
        self._recorder, self._count, self._folder = recorder, count, folder
        self._is_reached = self._has_said_it_learns = False

    def at_step_start(self, at: float) -> None:
        recorder = self._recorder
        if recorder.finder.rule.learns and not self._has_said_it_learns:
            self._has_said_it_learns = True
            folders.set_mark(self._folder, folders.LEARNS_MARK)
        if self._is_reached:
            if not _is_cleaning_up():  # The program has caught the exit, and trains on.
                _exit_here()
        elif recorder.steps.index >= self._count and has_real_steps(recorder):
            rank, world_size = recorder.meters.adapter.ranks() or (0, 1)
            if world_size > 1 or not self._is_helper():
                self._end_program(at, rank, world_size)

    def _is_helper(self) -> bool:
        """An actor or an evaluator beside the process that trains must not end the job."""
        if self._recorder.finder.rule.learns:
            return False
        processes = sys.modules.get("multiprocessing")
        is_child = processes is not None and processes.parent_process() is not None
        return is_child or os.path.exists(os.path.join(self._folder, folders.LEARNS_MARK))

    def _end_program(self, at: float, rank: int, world_size: int) -> None:
        self._is_reached = True
        journal = self._recorder.journal
        journal.writer.note("until", at)
        journal.flush()
        folders.set_mark(self._folder, f"{folders.ENOUGH_MARK}{rank}")
        self._wait_for_ranks(world_size)
        if threading.current_thread() is not threading.main_thread():
            _exit_here()  # An exception would end this thread alone, as if training were complete.
        raise EnoughSteps(0)

    def _wait_for_ranks(self, world_size: int) -> None:
        """A rank that left early would break the last collectives of the others."""
        deadline = time.monotonic() + WAIT_FOR_RANKS_S
        while folders.ranks_with_enough(self._folder) < world_size and time.monotonic() < deadline:
            time.sleep(POLL_S)


def _is_cleaning_up() -> bool:
    error = sys.exc_info()[1]
    while error is not None and not isinstance(error, EnoughSteps):
        error = error.__context__
    return error is not None or not threading.main_thread().is_alive()


def _exit_here() -> None:
    """The exit handlers close the recording and end the loader's workers."""
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        with ignoring(Exception):
            stream.flush()
    os._exit(0)
