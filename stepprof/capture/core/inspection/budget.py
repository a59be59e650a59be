"""How much of a run's time sampling and inspections may take together.

A short run needs its evidence soon, so the share starts high and falls towards a low one.
"""

import math

SHORT_RUN_SHARE, LONG_RUN_SHARE = 0.03, 0.0045
SHORT_RUN_S = 20.0  # In this time the distance between the two shares falls to about a third.
SAMPLING_PART = 0.6  # The rest is for inspections.
HEAD_START_S = 0.035  # Inspections may take so much at once.
ROUTINE_PART = 0.5  # Of what inspections may take. The rest is kept for tracing a stall.

# Samples come no more often than these, however cheap they are. The interval grows from the first
# to the second with the square of the run's age, until EARLY_S.
EARLY_INTERVAL_S, USUAL_INTERVAL_S, EARLY_S = 0.003, 0.025, 15.0
MAX_INTERVAL_S = 0.1


class Budget:
    """Ages are seconds since the first step began."""

    def __init__(self) -> None:
        self._spent_s = self._routine_s = 0.0

    def sampling_interval(self, age: float, sample_s: float) -> float:
        """The mean time between two samples of a normal step, which each cost `sample_s`."""
        wanted = max(EARLY_INTERVAL_S, USUAL_INTERVAL_S * min(age / EARLY_S, 1.0) ** 2)
        share = LONG_RUN_SHARE + (SHORT_RUN_SHARE - LONG_RUN_SHARE) * math.exp(-age / SHORT_RUN_S)
        return min(max(wanted, sample_s / (SAMPLING_PART * share)), MAX_INTERVAL_S)

    def left_s(self, age: float, is_routine: bool = False) -> float:
        """What an inspection may cost now."""
        early_s = (SHORT_RUN_SHARE - LONG_RUN_SHARE) * SHORT_RUN_S * -math.expm1(-age / SHORT_RUN_S)
        allowed_s = HEAD_START_S + (1 - SAMPLING_PART) * (LONG_RUN_SHARE * age + early_s)
        left_s = allowed_s - self._spent_s
        return min(left_s, ROUTINE_PART * allowed_s - self._routine_s) if is_routine else left_s

    def spend(self, seconds: float, is_routine: bool) -> None:
        self._spent_s += seconds
        if is_routine:
            self._routine_s += seconds
