"""The figures that every report has beside its findings, and that its sections start from."""

from stepprof.analysis.figures.figures import Figures
from stepprof.analysis.figures.gather import gather_figures

__all__ = ["Figures", "gather_figures"]
