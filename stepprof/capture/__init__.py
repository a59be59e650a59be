"""Fills a recording from a live process, with the standard library alone."""
