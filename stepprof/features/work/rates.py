"""FLOP/s, MFU and tokens a second, for each rank's device and for the job."""

from typing import NamedTuple

import numpy as np

from stepprof.analysis.figures import Figures
from stepprof.features.work.module_work import flops_by_type, sum_flops
from stepprof.features.work.peaks import TERA, find_card
from stepprof.features.work.step_work import CountedOp, StepWork, count_step
from stepprof.recording.model import Timeline

NEGLIGIBLE_SHARE = 0.01  # A type that has no peak in the table may do so much of the work.
_PREFIXES = ((1e15, "P"), (1e12, "T"), (1e9, "G"), (1e6, "M"))


class Rates(NamedTuple):
    flops: float | None = None
    flops_per_s: float | None = None
    peak_flops_per_s: float | None = None
    mfu: float | None = None
    tokens_per_s: float | None = None


def rates_of(work: StepWork, timeline: Timeline, step_s: float | None) -> Rates:
    if work.flops is None or not step_s:
        return Rates()
    peak = peak_for(work.ops, timeline)
    peak, rate = peak and peak * work.device_count, work.flops / step_s
    return Rates(work.flops, rate, peak, peak and rate / peak, work.tokens and work.tokens / step_s)


def peak_for(ops: list[CountedOp], timeline: Timeline) -> float | None:
    """One device's rate if it did each of these ops at the peak for its type."""
    if given := timeline.settings.get("peak_tflops"):
        return float(given) * TERA
    if (card := find_card(timeline.device)) is None or not ops:
        return None
    flops = flops_by_type(ops)
    peaks = {dtype: peak for dtype in flops if (peak := card.peak(dtype))}
    known = sum(flops[dtype] for dtype in peaks)
    if known < (1 - NEGLIGIBLE_SHARE) * sum_flops(ops):
        return None
    return known / sum(flops[dtype] / peak for dtype, peak in peaks.items())


def rates_by_rank(figures: Figures, shown: Rates) -> dict[int, Rates]:
    """Ranks keep in step, so the shown one's step time is every one's."""
    if figures.timeline.world_size == 1 or figures.run is None:
        return {}
    numbers, found = figures.timeline.numbers[figures.run.prevailing], {}
    for timeline in figures.recording.timelines:
        if timeline is figures.timeline:
            found[timeline.rank] = shown
        elif (normal := np.isin(timeline.numbers, numbers)).any():
            work = count_step(timeline, normal, set())
            found.setdefault(timeline.rank, rates_of(work, timeline, figures.normal_step.seconds))
    return {rank: each for rank, each in found.items() if each.flops is not None}


def job_rates(ranks: dict[int, Rates], world_size: int) -> Rates | None:
    """Ranks that were not read are taken to do what the others do on average."""
    if not ranks:
        return None

    def total(name: str) -> float | None:
        values = [getattr(each, name) for each in ranks.values()]
        return None if None in values else sum(values) * world_size / len(values)

    rate, peak = total("flops_per_s"), total("peak_flops_per_s")
    return Rates(total("flops"), rate, peak, rate and peak and rate / peak, total("tokens_per_s"))


def write_flops(count: float) -> str:
    """As in `15.8 TFLOP`."""
    scale, prefix = next((each for each in _PREFIXES if count >= 0.9995 * each[0]), (1e3, "k"))
    return f"{count / scale:.3g} {prefix}FLOP"
