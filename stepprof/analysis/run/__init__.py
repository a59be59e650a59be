"""One timeline with its slow steps, and what can be read from it without a ledger."""

from stepprof.analysis.run.run import Run, untraced_seconds

__all__ = ["Run", "untraced_seconds"]
