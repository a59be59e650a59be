"""Finds the accelerators in use, and is the one way to their driver."""
