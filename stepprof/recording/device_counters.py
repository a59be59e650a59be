"""Shares a device's booked work out among the steps."""

import numpy as np

from stepprof.recording.model import PHASES, Floats, Ints, Rows


def device_counters(work: Rows, starts: Floats, ends: Floats) -> dict[str, Floats]:
    """Each row of `work` lasts until the next. A step's edge may lie inside one.

    Nothing shows that the host queued work before such an edge, so the device is taken to reach
    it at once, and to do the row's work last.
    """
    work = work[np.argsort(work["time"], kind="stable")]
    time, span = work["time"], work["span_s"].astype(float)
    reached = time + work["lag_s"]

    def locate(times: Floats) -> tuple[Ints, Floats]:
        """The row of each time, and how much of the row's span is still to come."""
        row = np.maximum(np.searchsorted(time, times, "right") - 1, 0)
        return row, span[row] - np.clip(times - reached[row], 0, span[row])

    edges = locate(starts), locate(ends)
    # The device is found at a step's start, and its first event follows a moment later.
    measured = (starts + (ends - starts) / 2 >= time[0]) & (ends <= time[-1])

    def per_step(amounts: Floats, part_of: Floats) -> Floats:
        """`amounts` are spread over the last `part_of` seconds of their rows."""
        totals, share = np.cumsum(amounts), amounts / np.maximum(part_of, 1e-12)
        before, after = (totals[r] - share[r] * np.minimum(left, part_of[r]) for r, left in edges)
        return np.where(measured, np.maximum(after - before, 0), np.nan)

    busy, sure = work["busy_s"].astype(float), work["sure_s"].astype(float)
    counters = {
        "device_span_s": per_step(span, span),
        "device_s": per_step(busy, busy),
        "device_sure_s": per_step(sure, sure),
        "device_lag_s": np.where(measured, np.maximum(reached[edges[0][0]] - starts, 0), np.nan),
    }
    # A row that spans several phases is shared out as the rows of one phase are in this run.
    model = {name: work["phase"] == PHASES.index(name) for name in PHASES[1:-1]}
    typical = {
        name: float(np.minimum(busy, _cap(busy[own]))[own].sum()) for name, own in model.items()
    }
    for name, own in model.items():
        share = typical[name] / (sum(typical.values()) or 1)
        weights = own + share * (work["phase"] >= len(PHASES))
        counters[f"device_{name}_s"] = per_step(busy * weights, busy)
    return counters


def _cap(values: Floats) -> float:
    """Warm-up and stalls must not decide the usual shares."""
    return float(np.quantile(values, 0.9)) if len(values) else 0.0
