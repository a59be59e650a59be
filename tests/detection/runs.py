"""Synthetic runs with stalls at known rows."""

import numpy as np

from stepprof.analysis.detection import Series, detect

NORMAL_S = 0.03


def steady(size, noise=0.05, seed=0):
    return NORMAL_S * np.exp(np.random.default_rng(seed).normal(0, noise, size))


def stalled(seconds, rows, stall_s=0.5):
    seconds = seconds.copy()
    seconds[np.asarray(rows).astype(int)] += stall_s
    return seconds


def series(seconds, numbers=None, **columns):
    seconds = np.asarray(seconds, dtype=float)
    numbers = np.arange(len(seconds)) if numbers is None else np.asarray(numbers)
    return Series(numbers, np.cumsum(seconds) - seconds, seconds, **columns)


def examine(seconds, numbers=None, **columns):
    return detect(series(seconds, numbers, **columns))


def periods(found):
    return sorted(rhythm.period for rhythm in found.rhythms)


def is_clear(found):
    return not (len(found.slow) or found.rhythms or found.shifts or found.drifts)
