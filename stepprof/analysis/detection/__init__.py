"""Find warm-up, slow steps, periods, level shifts and drift in a series of step times."""

from stepprof.analysis.detection.pipeline import detect
from stepprof.analysis.detection.rhythms import find_rhythms
from stepprof.analysis.detection.series import Detection, LevelChange, Rhythm, Series

__all__ = ["Detection", "LevelChange", "Rhythm", "Series", "detect", "find_rhythms"]
