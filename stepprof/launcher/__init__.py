"""Starts a program, stops it, or attaches to one that is running."""
