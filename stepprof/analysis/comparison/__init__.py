"""Compare two runs, or several repeats of each."""

from stepprof.analysis.comparison.pipeline import compare_reports
from stepprof.analysis.comparison.result import Comparison, CostChange, FindingChange, Pair, Side

__all__ = ["Comparison", "CostChange", "FindingChange", "Pair", "Side", "compare_reports"]
