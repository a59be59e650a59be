"""Cuts spans into steps, for live runs and imported traces alike.

`finder` and what it imports use the standard library alone, because capture runs it too.
"""
