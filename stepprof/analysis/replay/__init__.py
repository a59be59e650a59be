"""What a step would take without some cost, from a replay on a host and a launch queue."""

from stepprof.analysis.replay.simulation import Step
from stepprof.analysis.replay.typical import TypicalStep, build_typical_step

__all__ = ["Step", "TypicalStep", "build_typical_step"]
