"""Warm-up and compilation. A longer run pays no more of them, so they dilute no share."""

import numpy as np

from stepprof.recording.model import Bools, Floats

MIN_RECURRENCES = 3


def compiles_only_once(compile_s: Floats, warmup: Bools) -> bool:
    """Compilation that still recurs in the run's second half is a running cost like any other."""
    rows = np.flatnonzero((compile_s > 0) & ~warmup)
    return len(rows) < MIN_RECURRENCES or bool(rows[-1] < len(compile_s) / 2)


def paid_once(times: Floats, warmup: Bools, normal_s: float, compile_s: Floats) -> Floats:
    """The seconds of each step that went to warming up, or to compiling for the first time."""
    beyond_normal = np.maximum(times - normal_s, 0)
    compiling = np.minimum(compile_s, beyond_normal) * compiles_only_once(compile_s, warmup)
    return np.where(warmup, beyond_normal, compiling)
