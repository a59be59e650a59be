"""Hears of each optimizer's update through the profiler's range that PyTorch opens round it.

PyTorch's global optimizer hooks would be simpler. But compiled code guards on the list of those,
so adding or removing one makes Dynamo compile again. It has no guard on the class of ranges.
"""

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch.autograd.profiler import record_function

from stepprof.capture.ownership import hide_frames
from stepprof.capture.patches import Patches

_UPDATE_PREFIX = "Optimizer.step#"
Listener = Callable[[FrameType], None]  # It gets the frame of PyTorch's wrapper round `step`.


def watch_updates(patches: Patches, on_start: Listener, on_end: Listener) -> None:
    class UpdateRange(record_function):
        def __exit__(self, *exception: Any) -> None:
            try:
                try:
                    on_end(sys._getframe(1))
                finally:
                    super().__exit__(*exception)
            except BaseException as error:
                hide_frames(error)
                raise

    class Name:
        """It has no `__get__`, so reading a range's name runs no code of ours."""

        def __set__(self, opened: Any, name: Any) -> None:
            vars(opened)["name"] = name
            try:
                is_update = type(name) is str and name.startswith(_UPDATE_PREFIX)
                if is_update and type(opened) is record_function:
                    opened.__class__ = UpdateRange
                    on_start(sys._getframe(2))
            except BaseException as error:
                hide_frames(error)
                raise

    patches.set(record_function, "name", Name())


def optimizer_classes_in_use() -> list[type[torch.optim.Optimizer]]:
    """PyTorch marks a class's `step` when the class's first instance is made."""
    classes = torch.optim.Optimizer.__subclasses__()
    for each in classes:  # The list grows while it is walked, and so reaches every depth.
        classes += each.__subclasses__()
    return [each for each in classes if getattr(each.step, "hooked", False)]
