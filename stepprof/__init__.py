"""Find the slow steps of a training run, their rhythm, their cause and their line."""

__version__ = "0.1.0"
