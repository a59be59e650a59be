"""Batches that are mostly padding."""
