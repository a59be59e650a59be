"""From a ledger to findings: take a difference, give it to causes, judge it and word it."""
