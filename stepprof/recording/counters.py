"""Turns a file's time-stamped readings into one amount for each step."""

import numpy as np

from stepprof.recording.model import MEMORY_LEVELS, PHASES, Floats, Ints, Table, Timeline

RUNNING_TOTAL_TABLES = ("host", "machine", "allocator", "cost")
AMOUNT_TABLES = ("frozen", "held", "collections", "collectives", "tracing")
ALWAYS_COUNTED = ("gc_s", "collective_s", "own_s")
SLOW_RATIO = 1.5


def add_counters(timeline: Timeline, tables: dict[str, Table]) -> None:
    counters, ends = timeline.counters, timeline.start_s + timeline.duration_s
    for table in (tables[name] for name in RUNNING_TOTAL_TABLES):
        _add_running_totals(timeline, table)
    for table in (tables[name] for name in AMOUNT_TABLES):
        name = (table.dtype.names or ())[1]
        if len(table) or name in ALWAYS_COUNTED:
            amounts = timeline.sum_by_row(timeline.rows_at(table["time"]), table[name])
            counters[name] = counters.get(name, 0) + amounts

    counters["own_s"] = np.minimum(counters["own_s"], timeline.duration_s)  # Part is an estimate.

    clocks = tables["clocks"]
    if len(clocks):
        latest = np.maximum(np.searchsorted(clocks["time"], ends) - 1, 0)
        for name in (clocks.dtype.names or ())[1:]:
            counters[name] = clocks[name][latest].astype(float)

    if len(probes := tables["subnormals"]):
        counters["subnormal_share"] = np.interp(ends, probes["time"], probes["subnormal_share"])
    if len(probes := tables["padding"]):
        rows = timeline.rows_at(probes["time"])
        count = timeline.sum_by_row(rows, np.ones(len(rows)))
        sums = timeline.sum_by_row(rows, probes["filled_share"])
        counters["filled_share"] = sums / np.where(count, count, np.nan)

    if len(waits := tables["device_collectives"]):
        rows = timeline.rows_at(waits["time"])
        is_timed = timeline.sum_by_row(rows, np.ones(len(rows))) > 0
        sums = timeline.sum_by_row(rows, waits["device_collective_s"])
        counters["device_collective_s"] = np.where(is_timed, sums, np.nan)

    if len(tables["device_work"]):
        counters |= device_counters(tables["device_work"], timeline.start_s, ends)


def device_counters(work: Table, starts: Floats, ends: Floats) -> dict[str, Floats]:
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


def _add_running_totals(timeline: Timeline, table: Table) -> None:
    starts, ends = timeline.start_s, timeline.start_s + timeline.duration_s
    all_times = np.ascontiguousarray(table["time"])
    slow_starts = starts[timeline.duration_s > SLOW_RATIO * np.median(timeline.duration_s)]
    for name in (table.dtype.names or ())[1:]:
        times, values = all_times, table[name].astype(float)
        if not (known := np.isfinite(values)).all():
            times, values = times[known], values[known]
        if len(times) < 2:
            continue
        if name in MEMORY_LEVELS:
            timeline.counters[name] = np.interp(ends, times, values)
        elif values.min() == values.max():
            timeline.counters[name] = np.zeros(len(timeline))
        else:
            if (values[1:] < values[:-1]).any():  # The user has reset it.
                values = np.append(0, np.cumsum(np.maximum(np.diff(values), 0)))
            times, values = _with_usual_rate_until(slow_starts, times, values)
            timeline.counters[name] = np.interp(ends, times, values)
            timeline.counters[name] -= np.interp(starts, times, values)


def _with_usual_rate_until(edges: Floats, times: Floats, totals: Floats) -> tuple[Floats, Floats]:
    """Several steps share a reading, and a slow one among them is always the last.

    The others are taken to count as fast as the run usually does, which leaves it the rest.
    """
    following = np.searchsorted(times, edges)
    inside = (following > 0) & (following < len(times))
    edges, following = edges[inside], following[inside]
    # A start just before a reading is that reading's own, and has no steps before it to estimate.
    is_shared = edges - times[following - 1] < 20 * (times[following] - edges)
    following, firsts = np.unique(following[is_shared], return_index=True)
    edges = edges[is_shared][firsts]
    rate = np.median(np.diff(totals) / np.maximum(np.diff(times), 1e-9))
    estimates = totals[following - 1] + rate * (edges - times[following - 1])
    estimates = np.minimum(estimates, totals[following])
    return np.insert(times, following, edges), np.insert(totals, following, estimates)
