"""Tells whether a thread of this process is in the middle of a save."""

import os
import sys
import threading
from collections import defaultdict
from collections.abc import Collection

from stepprof.capture.control.stopping import process_tree
from stepprof.capture.control.stopping.save_files import LONGEST_QUIET_S, Patience, SaveFiles
from stepprof.capture.control.stopping.thread_stacks import Stack, read_stack

UNCLEAR_WORK_S = 30.0  # For work that may be a save, and may as well never end.
SETTLING_S = 0.5  # For work that shows no sign of being one.
GROWTH_BYTES = 1 << 20

UNCLEAR_WORK = "work that may be a save"


class SaveWatch:
    """Look again and again, with the GIL released in between. A first look takes nobody to rest."""

    def __init__(self, files: SaveFiles, written_at_start: int) -> None:
        self._files, self._written_at_start = files, written_at_start
        self._positions: dict[int, object] = {}
        self._patience: defaultdict[int, Patience] = defaultdict(Patience)

    def look(self, skipped: Collection[int], awaiting_training: int | None) -> str:
        """What shows a save, or nothing. One thread may be known to wait for the training."""
        stacks = {
            ident: stack
            for ident, frame in sys._current_frames().items()
            if ident not in skipped and (stack := read_stack(frame)) is not None
        }
        native_ids = {thread.ident: thread.native_id or 0 for thread in threading.enumerate()}
        signs = []
        for ident, stack in stacks.items():
            native_id = native_ids.get(ident, 0)
            awaits_training = ident == awaiting_training
            if self._rests(ident, native_id, stack, awaits_training):
                self._patience.pop(ident, None)
            else:
                signs.append(self._sign_of_save(ident, native_id, stack, awaits_training))
        self._positions = {ident: stack.position for ident, stack in stacks.items()}
        return min(filter(None, signs), default="")

    def _rests(self, ident: int, native_id: int, stack: Stack, awaits_training: bool) -> bool:
        if stack.is_blocked and awaits_training:
            return True
        if self._positions.get(ident) != stack.position:
            return False
        # In a launch script, the job of a pool may be to wait for the training.
        is_in_save = stack.saving_function or (stack.is_in_job and not stack.awaits_process)
        waits = stack.is_between_jobs or (stack.is_blocked and not is_in_save)
        return waits and not process_tree.is_thread_runnable(native_id)

    def _sign_of_save(self, ident: int, native_id: int, stack: Stack, awaits_training: bool) -> str:
        patience, pid = self._patience[ident], os.getpid()
        files = self._files.held_by([pid])
        written = process_tree.bytes_written(pid, f"task/{native_id}/io")
        if native_id == pid:
            written -= self._written_at_start
        growth = written // GROWTH_BYTES, files
        if files:
            return f"a save of {min(files)}" if patience.lasts(growth) else ""
        if stack.saving_function:
            # What it is blocked on may be the training, which will not go on.
            seconds = UNCLEAR_WORK_S if stack.is_blocked else LONGEST_QUIET_S
            return f"{stack.saving_function}()" if patience.lasts(growth, seconds) else ""
        if awaits_training:  # It polls.
            return ""
        seconds = UNCLEAR_WORK_S if stack.is_in_job or written > 0 else SETTLING_S
        return UNCLEAR_WORK if patience.lasts(growth, seconds) else ""
