"""Spares the test programs the collections at exit, which come after their last step."""

import atexit
import gc

atexit.register(gc.freeze)
