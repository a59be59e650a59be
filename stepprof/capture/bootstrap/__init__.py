"""Brings capture into a process: at its start under `run`, and from outside under `attach`."""
