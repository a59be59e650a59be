"""Hears the edges of the calls that all frameworks share, and tells the recorder."""
