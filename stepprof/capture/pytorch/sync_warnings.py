"""Counts the syncs that CUDA's sync debug mode reports, without the program seeing a warning."""

import re
import warnings
from collections.abc import Callable
from typing import Any

import torch

_MESSAGES = re.compile("called a synchronizing CUDA operation|Synchronization debug mode")
_FILTER = ("always", _MESSAGES, UserWarning, None, 0)
_warnings: Any = warnings


class SyncWarnings:
    def __init__(self, on_sync: Callable[[], None]) -> None:
        self._on_sync = on_sync
        self._show: Any = None

    def start(self) -> bool:
        if torch.cuda.get_sync_debug_mode():  # the program is using it
            return False
        # Not filterwarnings(): that would show the program's once-only warnings again.
        _warnings.filters.insert(0, _FILTER)
        self._show, _warnings._showwarnmsg = _warnings._showwarnmsg, self._intercept
        torch.cuda.set_sync_debug_mode("warn")
        return True

    def keep_first(self) -> None:
        """The program may have added a filter that turns warnings into errors or hides them."""
        if self._show is not None and _warnings.filters[:1] != [_FILTER]:
            _warnings.filters.insert(0, _FILTER)

    def stop(self) -> None:
        if self._show is None:
            return
        try:
            if torch.cuda.get_sync_debug_mode() == 1:
                torch.cuda.set_sync_debug_mode("default")
        except RuntimeError:  # in a forked child, which cannot use CUDA anyway
            pass
        _warnings._showwarnmsg, self._show = self._show, None
        while _FILTER in _warnings.filters:
            _warnings.filters.remove(_FILTER)

    def _intercept(self, warning: warnings.WarningMessage) -> None:
        text = str(warning.message)
        if not _MESSAGES.match(text):
            self._show(warning)
        elif text.startswith("called"):
            self._on_sync()
