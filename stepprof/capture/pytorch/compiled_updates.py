"""Sees the updates of an optimizer that runs inside `torch.compile`.

Dynamo reads an optimizer's hooks once, while it compiles, and never calls them. But it repeats
their assignments each time that it runs the compiled code, outside the graph and with no guard on
the old value. So a hook that only assigns the optimizer tells which calls have made an update.

The parameters' version counters would not do: fused kernels, updates through `.data` and older
versions of Inductor leave them as they are.
"""

import sys
from threading import get_ident
from types import FrameType
from typing import Any

from torch.optim.optimizer import register_optimizer_step_pre_hook

from stepprof.capture.adapter import Adapter
from stepprof.capture.patches import Patches
from stepprof.capture.pytorch.compiler import is_compiling
from stepprof.capture.pytorch.optimizer_hooks import add_hook, is_in_update
from stepprof.capture.pytorch.training import optimizer_identity
from stepprof.capture.recorder import NOT_ENTERED, Recorder
from stepprof.steps.calls import UPDATE


class _Mark:
    def __init__(self) -> None:
        self.optimizer: Any = None  # It is the last one to update in the running compiled call.


# Compiled code outlives a recording, and goes on assigning to the same object.
_mark = _Mark()


def _leave_mark(optimizer: Any, args: Any, kwargs: Any) -> None:
    if is_compiling():  # Otherwise the ordinary hooks see this update.
        _mark.optimizer = optimizer


class CompiledUpdates:
    """It is told when each compiled call starts and returns, and tells the recorder."""

    def __init__(self, recorder: Recorder, adapter: Adapter, patches: Patches) -> None:
        self._recorder, self._adapter, self._patches = recorder, adapter, patches
        self._is_hooked = False
        self._updating_thread = get_ident()
        self._running = 0  # It counts that thread's compiled calls.

    def on_call(self) -> None:
        if not self._is_hooked:
            self._add_hook()
        if get_ident() == self._updating_thread:
            self._running += 1
        self._recorder.note_compiled_call(self._adapter)

    def on_return(self, caller: FrameType) -> None:
        if get_ident() == self._updating_thread:
            self._running = max(self._running - 1, 0)
        elif self._running:  # A loader's thread, say, must not take the training thread's update.
            return
        optimizer = _mark.optimizer
        if optimizer is not None:
            _mark.optimizer, self._updating_thread = None, get_ident()
            owner, kind = optimizer_identity(optimizer), type(optimizer)
            token = self._recorder.enter(self._adapter, caller, UPDATE, owner, 0, kind)
            if token is not NOT_ENTERED:
                self._recorder.leave(token)

    def _add_hook(self) -> None:
        """Waits for the first compiled call, so that a program without one pays nothing."""
        if is_in_update(sys._getframe()):
            return
        self._is_hooked, _mark.optimizer = True, None
        # A program can ask Dynamo to warn of assignments in compiled code, or to refuse them.
        config = sys.modules["torch._dynamo"].config
        if getattr(config, "side_effect_replay_policy", None) not in ("warn", "error"):
            add_hook(self._patches, register_optimizer_step_pre_hook, _leave_mark)
