"""Batches that are mostly padding."""

FRAMEWORK = "torch"
