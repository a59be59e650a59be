"""Puts wrappers in place without the program noticing. It imports nothing else of stepprof's."""
