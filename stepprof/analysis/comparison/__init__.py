"""Compare two runs, or several repeats of each."""

from stepprof.analysis.comparison.pipeline import compare_reports
from stepprof.analysis.comparison.result import Change, Comparison, FindingChange, Pair, Side

__all__ = ["Change", "Comparison", "FindingChange", "Pair", "Side", "compare_reports"]
