"""Adds and removes global optimizer hooks, also while another thread trains.

PyTorch's loop over its hooks raises if they change before it has reached the last one.
"""

import sys
import time
from collections.abc import Callable
from threading import get_ident
from types import FrameType
from typing import Any

from stepprof.capture.other_threads import current_frames
from stepprof.capture.patches import Patches

MAX_WAIT_S = 2.0  # An update that lasts longer is busy with something other than its hooks.
POLL_S = 0.001


def add_hook(patches: Patches, register: Callable[[Any], Any], hook: Callable[..., None]) -> None:
    _wait_for_other_threads()
    handle = register(hook)

    def remove() -> None:
        _wait_for_other_threads()
        handle.remove()

    patches.on_undo(remove)


def is_in_update(frame: FrameType | None) -> bool:
    while frame is not None:
        if frame.f_code.co_name == "wrapper" and "pre_hook" in frame.f_code.co_varnames:
            return True
        frame = frame.f_back
    return False


def _wait_for_other_threads() -> None:
    """A thread that has just slept keeps the GIL for a while, so the answer is still true after."""
    optimizers = sys.modules["torch.optim.optimizer"]
    hooks = optimizers._global_optimizer_pre_hooks, optimizers._global_optimizer_post_hooks
    deadline = time.monotonic() + MAX_WAIT_S
    while max(map(len, hooks)) > 1 and time.monotonic() < deadline:
        time.sleep(POLL_S)
        if not any(is_in_update(f) for each, f in current_frames().items() if each != get_ident()):
            return
