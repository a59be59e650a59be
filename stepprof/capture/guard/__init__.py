"""Keeps a program from replacing, truncating or deleting the files that were there before it.

A launcher calls `inventory.take`, and each process of the program makes a `file_guard.FileGuard`.
"""
