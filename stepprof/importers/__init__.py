"""Recordings from other people's files."""
