"""The `Recording` and its file format. Writing needs the standard library alone."""
