"""The verdict, which must not rest on one side's having waited longer for a core."""

from typing import NamedTuple

import numpy as np

from stepprof.analysis.figures.crowding import HEAVY_SHARE, contention_share
from stepprof.analysis.findings.causes.contention import SEEN_SHARE
from stepprof.analysis.report import Report

NOTABLE_SHARE = 0.05
MAX_SHARE = 0.95


class Verdict(NamedTuple):
    name: str  # faster, slower, no_change or unknown
    refusal: str | None = None  # Why there is none, although there is an interval.
    caveat: str | None = None


def judge(
    interval: tuple[float, float] | None, before: list[Report], after: list[Report]
) -> Verdict:
    if interval is None:
        return Verdict("unknown")
    name, (old, new) = _name(*interval), map(_share_of_side, (before, after))
    if max(old, new) < (HEAVY_SHARE if name == "no_change" else NOTABLE_SHARE):
        return Verdict(name)
    if any(map(_crowds_itself, before if old > new else after)):
        return Verdict(name)
    waited = f"waiting for a core took {old:.0%} of the time before and {new:.0%} after"
    extras = [abs(new - old)]
    has_pool = any(each.timeline.settings.get("threads", 1) > 1 for each in before + after)
    if has_pool and max(old, new) >= HEAVY_SHARE and name != "no_change":
        # While a pool's other threads wait, the training thread spins, and nothing measures that.
        extras.append(extras[0] / SEEN_SHARE)
    for extra in extras:
        calm = min(old, new, MAX_SHARE)
        stretch = (1 - calm) / (1 - min(calm + extra, MAX_SHARE))
        factor = 1 / stretch if new > old else stretch
        if _name(interval[0] * factor, interval[1] * factor) != name:
            return Verdict("unknown", refusal=waited)
    if max(old, new) < HEAVY_SHARE:
        return Verdict(name)
    return Verdict(name, caveat=f"The ratio is rough, since {waited}.")


def _crowds_itself(report: Report) -> bool:
    """Too many threads of its own are the program's cost, and curing that is a real change."""
    settings = report.timeline.settings
    has_line = any(each.cause == "cpu_contention" and each.site for each in report.findings)
    return has_line or bool(settings.get("threads", 0) > settings.get("cores", np.inf))


def _name(low: float, high: float) -> str:
    return "faster" if high < 1 else "slower" if low > 1 else "no_change"


def _share_of_side(reports: list[Report]) -> float:
    runs = [each.run for each in reports if each.run is not None]
    shares = [contention_share(run) or 0.0 for run in runs]
    return float(np.average(shares, weights=[max(run.normal_s, 1e-12) for run in runs]))
