"""Compare two runs, or several repeats of each."""

from stepprof.analysis.comparison.model import Change, Comparison, FindingChange, Pair, Side
from stepprof.analysis.comparison.pipeline import compare_reports

__all__ = ["Change", "Comparison", "FindingChange", "Pair", "Side", "compare_reports"]
