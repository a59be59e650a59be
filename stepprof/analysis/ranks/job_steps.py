"""The job's steps, each of which takes as long as its latest rank needs."""

import numpy as np

from stepprof.analysis.ranks.waits import Waits
from stepprof.recording.model import Ints


class JobSteps:
    """The stalls' steps are left out, since their own findings are charged for them."""

    def __init__(self, waits: Waits, stalled: Ints) -> None:
        self._own = np.nan_to_num(waits.own)
        late_s = waits.lineup.surveyed("late_s")
        self._unread = np.where(late_s > 0, waits.own_levels.max() + late_s, 0)
        self._is_calm = ~np.isin(np.arange(self._own.shape[1]), stalled)

    def share_saved(self, members: Ints, columns: slice, total_s: float) -> float:
        """How much of these ranks' `total_s` the job would save: its steps with and without it.

        A fix helps only until another rank is the latest.
        """
        own, unread = self._own[:, columns], self._unread[columns]
        theirs = own[members].max(axis=0, initial=0)
        if not theirs.any() or total_s <= 0:
            return 1.0
        each_s, calm = total_s / np.count_nonzero(theirs), self._is_calm[columns] & (theirs > 0)
        others = np.maximum(np.delete(own, members, axis=0).max(axis=0, initial=-np.inf), unread)
        others = np.where(others > 0, others, -np.inf)
        saved = np.maximum(theirs, others) - np.maximum(theirs - each_s, others)
        return min(float(saved[calm if calm.any() else theirs > 0].mean()) / each_s, 1.0)
