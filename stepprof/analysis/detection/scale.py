"""The scale on which step times are compared: logarithmic, and blind to the clock's rounding."""

from dataclasses import dataclass

import numpy as np

from stepprof.analysis.detection.series import Series
from stepprof.recording.model import Floats

# With this many ticks added before the logarithm, one tick is never enough to make a step slow.
TICKS_ADDED = 6
SHORTEST_S = 1e-9


@dataclass
class Scale:
    tick_s: float  # the resolution of a row's duration; 0 where it is too fine to matter

    def to_log(self, seconds: Floats) -> Floats:
        return np.log(np.fmax(seconds, SHORTEST_S) + TICKS_ADDED * self.tick_s)

    def to_seconds(self, logs: Floats) -> Floats:
        return np.maximum(np.exp(logs) - TICKS_ADDED * self.tick_s, 0.0)


def choose_scale(series: Series) -> Scale:
    rows = np.flatnonzero(series.reliable())[:2000]
    if len(rows) == 0:
        return Scale(0.0)
    spans = np.ones(len(rows)) if series.spans is None else np.maximum(series.spans[rows], 1)
    return Scale(_find_tick(series.duration_s[rows] * spans) / float(np.median(spans)))


def _find_tick(seconds: Floats) -> float:
    for tick in (1.0, 0.1, 0.01, 0.001):
        ticks = np.rint(seconds / tick)
        if ticks.max() == 0 or np.abs(seconds - ticks * tick).max() > 1e-6:
            continue
        # Clocks count seconds or milliseconds. Round tenths and hundredths are as likely to be
        # exact, so they count as rounded only where they flicker by one digit.
        usual = np.quantile(ticks, 0.5, method="lower")
        if tick in (1.0, 0.001) or (usual >= 3 and np.mean(np.abs(ticks - usual) == 1) > 0.15):
            return tick
    return 0.0
