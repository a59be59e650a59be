"""Spares the test programs the full collections that take a fifth of starting and leaving torch."""

import atexit
import gc

gc.set_threshold(*gc.get_threshold()[:2], 1_000_000)
atexit.register(gc.freeze)
