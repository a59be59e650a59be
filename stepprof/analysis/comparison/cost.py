"""What a step of one run really costs: spikes included, warm-up left out, queued work counted."""

from dataclasses import dataclass

import numpy as np

from stepprof.analysis.detection import Detection
from stepprof.analysis.report import Report
from stepprof.recording.model import STUB_SHARE, Bools, Floats, Ints, Timeline

QUEUED_SHARE = 0.02  # the host's and the device's clocks must differ by this for it to matter

HOST, DEVICE, CYCLES = "host", "device", "cycles"


@dataclass
class Cost:
    """The rows of a run that count."""

    kept: Bools  # over the timeline's rows; the other columns hold only these
    numbers: Ints
    seconds: Floats
    steps: Floats  # How many steps each row stands for.
    periodic_s: Floats  # the part of `seconds` that a periodic stall takes on average
    basis: str

    @property
    def mean_s(self) -> float:
        return float(np.average(self.seconds, weights=self.steps))


def measure_cost(report: Report) -> Cost | None:
    """None for a source without steps."""
    run, timeline = report.run, report.timeline
    if run is None:
        return None
    seconds, found, basis = run.duration, run.detection, HOST
    settled = ~found.warmup
    is_stub = len(seconds) > 1 and 0 < seconds[-1] < STUB_SHARE * found.baseline_s[-2]
    settled[-1] &= not (is_stub or stop_was_slow(timeline))
    if (queued := _find_device_seconds(timeline, settled)) is not None:
        found, basis = run.device_detection, DEVICE
        settled &= ~found.warmup
        seconds = np.where(run.traced, np.maximum(found.baseline_s, run.duration), queued)
    elif (cycles := _find_whole_cycles(report, timeline)) is not None:
        settled, basis = cycles, CYCLES
    kept = settled & np.isfinite(seconds)
    if not kept.any() or seconds[kept].sum() <= 0:
        return None
    steps, periodic_s = run.weights, _average_stalls(found, seconds)
    return Cost(kept, timeline.numbers[kept], seconds[kept], steps[kept], periodic_s[kept], basis)


def stop_was_slow(timeline: Timeline) -> bool:
    """The last step holds the profiler's stop, and is clearly the longest."""
    seconds = timeline.duration_s
    if not timeline.ends_with_profiler or len(seconds) < 4:
        return False
    return bool(seconds[-1] > 1.2 * seconds[1:-1].max())


def _find_device_seconds(timeline: Timeline, settled: Bools) -> Floats | None:
    """Step times by the device's clock, where the host ran ahead of it or caught up."""
    spans = timeline.counters.get("device_span_s")
    if spans is None:
        return None
    known = settled & np.isfinite(spans)
    host_s, device_s = timeline.duration_s[known].sum(), spans[known].sum()
    return spans if device_s > 0 and abs(device_s - host_s) > QUEUED_SHARE * host_s else None


def _find_whole_cycles(report: Report, timeline: Timeline) -> Bools | None:
    """From the end of the first stall on a full queue to the end of the last, at both of which
    the same amount of work is waiting."""
    stalls = [
        step
        for each in report.findings
        if each.cause == "queue_backpressure"
        for step in each.steps
    ]
    rows = np.flatnonzero(np.isin(timeline.numbers, stalls))
    if len(rows) < 2:
        return None
    cycles = np.zeros(len(timeline), bool)
    cycles[rows[0] + 1 : rows[-1] + 1] = True
    return cycles


def _average_stalls(found: Detection, seconds: Floats) -> Floats:
    periodic_s = np.zeros(len(seconds))
    for rhythm in sorted(found.rhythms, key=lambda rhythm: rhythm.period):
        periodic_s[rhythm.rows] += np.nanmean(
            (seconds - found.baseline_s - periodic_s)[rhythm.rows]
        )
    return periodic_s
