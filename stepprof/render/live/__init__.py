"""The view of a job that is still running."""

from stepprof.render.live.screen import print_once, watch

__all__ = ["print_once", "watch"]
