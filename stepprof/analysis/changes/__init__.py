"""The fixes that stepprof can advise, each with the condition under which it helps."""

from stepprof.analysis.changes.change import Advice, Change, advise
from stepprof.analysis.changes.facts import Facts
from stepprof.analysis.changes.registry import applicable_changes, registered_changes

__all__ = ["Advice", "Change", "Facts", "advise", "applicable_changes", "registered_changes"]
