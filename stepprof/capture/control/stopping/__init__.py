"""Stops a job in the middle of its training, so that it loses nothing."""
