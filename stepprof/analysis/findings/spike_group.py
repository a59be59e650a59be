"""The slow steps that one finding will be about."""

from dataclasses import dataclass

import numpy as np

from stepprof.analysis.detection import Rhythm
from stepprof.analysis.findings.deltas import Evidence
from stepprof.recording.model import Floats, Ints


@dataclass(eq=False)
class SpikeGroup:
    """The slow steps of one delta that keep one rhythm, or that keep none."""

    evidence: Evidence
    weights: Floats | float  # How many steps each of the evidence's units stands for.
    rhythm: Rhythm | None = None
    on_host: Evidence | None = None  # For a stall of the device, the same as the host saw it.

    @property
    def total_s(self) -> float:
        return float((self.evidence.delta.seconds[self.evidence.units] * self.weights).sum())

    @property
    def seconds_by_row(self) -> Floats:
        """Its time in each of the evidence's rows. Pooled rows are known only by their mean."""
        evidence = self.evidence
        if evidence.diff.is_pooled:
            return np.full(len(evidence.rows), evidence.seconds)
        return np.asarray(evidence.delta.seconds[evidence.units] * self.weights)

    def share_on_beat(self, rows: Ints) -> float:
        """The share of these rows that lie whole periods from one of its own, or are its own."""
        own = self.evidence.rows if self.rhythm is None else self.rhythm.rows
        after = np.searchsorted(own, rows)
        gaps = np.abs(rows - own.take([after - 1, after], mode="clip")).min(axis=0)
        if self.rhythm is None:
            return float(np.mean(gaps == 0))
        period = self.rhythm.period
        return float(np.mean(np.abs(gaps - np.round(gaps / period) * period) < 1))
