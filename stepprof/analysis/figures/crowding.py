"""How much of a run's time went to waiting for a core, and so is the machine's and not its own."""

import numpy as np

from stepprof.analysis.ledger.contention import waits_for_a_core
from stepprof.analysis.run import Run

HEAVY_SHARE = 0.2


def contention_share(run: Run) -> float | None:
    """It is None where nothing measured it. A wait that queued work hides costs nothing."""
    if not any(map(run.has, ("runqueue_s", "throttled_s", "steal_s"))):
        return None
    waits, took = np.minimum(waits_for_a_core(run), run.duration), run.duration
    if run.on_device:
        waits, took = np.minimum(waits, run.device_idle_s), run.device_series.duration_s
    # The waits within a stall are booked as the stall's, so the normal steps may show more.
    shares = (
        waits[rows].sum() / max(took[rows].sum(), 1e-12)
        for rows in (run.settled_or_normal, run.normal)
    )
    return min(float(max(shares)), 1.0)
