"""Tells whether a thread of this process is in the middle of a save."""

import os
import threading
from collections import defaultdict
from collections.abc import Collection

from stepprof.capture.control.stopping import process_tree
from stepprof.capture.control.stopping.save_files import LONGEST_QUIET_S, Patience, SaveFiles
from stepprof.capture.control.stopping.thread_activity import (
    Activity,
    activity_of,
    holds_file,
    running_threads,
)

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
        self._patience_at_rest: defaultdict[int, Patience] = defaultdict(Patience)

    def look(self, skipped: Collection[int], awaiting_training: int | None) -> str:
        """What shows a save, or nothing. One thread may be known to wait for the training."""
        files = self._files.held_by([os.getpid()])
        threads = (ident for ident in running_threads() if ident not in skipped)
        activities = {ident: each for ident in threads if (each := activity_of(ident)) is not None}
        native_ids = {thread.ident: thread.native_id or 0 for thread in threading.enumerate()}
        signs = []
        for ident, activity in activities.items():
            native_id, awaits_training = native_ids.get(ident, 0), ident == awaiting_training
            patience, written = self._patience[ident], self._written_by(native_id)
            if activity.is_blocked and awaits_training:
                continue
            if not self._rests(ident, native_id, activity):
                # Another thread's log may be open too, and is no reason to wait for this one.
                is_saver = activity.saving_function or activity.is_in_job
                own_files = files if files and (is_saver or holds_file(ident, files)) else ()
                sign, seconds = _sign_of_save(activity, own_files, written, awaits_training)
                if patience.lasts((written // GROWTH_BYTES, files), seconds):
                    signs.append(sign)
            elif files and not activity.awaits_work and holds_file(ident, files):
                # An endless loop may add a little to its file for ever.
                seconds = UNCLEAR_WORK_S if activity.is_between_jobs else LONGEST_QUIET_S
                if self._patience_at_rest[ident].lasts(written // GROWTH_BYTES, seconds):
                    signs.append(f"a save of {min(files)}")
            else:
                del self._patience[ident]
        self._positions = {ident: activity.position for ident, activity in activities.items()}
        return min(signs, default="")

    def _rests(self, ident: int, native_id: int, activity: Activity) -> bool:
        if self._positions.get(ident) != activity.position:
            return False
        # In a launch script, the job of a pool may be to wait for the training.
        is_in_save = activity.saving_function or (
            activity.is_in_job and not activity.awaits_process
        )
        waits = activity.is_between_jobs or (activity.is_blocked and not is_in_save)
        return waits and not process_tree.is_thread_runnable(native_id)

    def _written_by(self, native_id: int) -> int:
        written = process_tree.bytes_written(os.getpid(), f"task/{native_id}/io")
        return written - self._written_at_start if native_id == os.getpid() else written


def _sign_of_save(
    activity: Activity, files: Collection[str], written: int, awaits_training: bool
) -> tuple[str, float]:
    """Of a thread that works, and how long it may then go on without writing."""
    if files:
        return f"a save of {min(files)}", LONGEST_QUIET_S
    if activity.saving_function:
        # What it is blocked on may be the training, which will not go on.
        seconds = UNCLEAR_WORK_S if activity.is_blocked else LONGEST_QUIET_S
        return f"{activity.saving_function}()", seconds
    if awaits_training:  # It polls.
        return UNCLEAR_WORK, 0.0
    return UNCLEAR_WORK, UNCLEAR_WORK_S if activity.is_in_job or written > 0 else SETTLING_S
