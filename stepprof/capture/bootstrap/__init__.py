"""Brings capture into a process without disturbing the imports of its program."""
