"""Hears of the calls of PyTorch's modules.

`Module.__call__` is left alone, because compiled code guards on it and `torch.fx` replaces it. It
goes on to `_call_impl`, which is ours, or after `module.compile()` to a compiled call.
"""

from types import FrameType
from typing import Any

from torch.nn import Module

from stepprof.capture.hooks import Hooks
from stepprof.capture.ownership import is_running
from stepprof.capture.patches import Patches
from stepprof.capture.pytorch.methods import Compilations, MethodSet

CALL_ENTRY = Module._wrapped_call_impl.__code__


def watch_modules(hooks: Hooks, patches: Patches, compilations: Compilations) -> None:
    stand_ins = MethodSet()
    stand_ins.add_stand_in(Module, "_call_impl", hooks.stand_in_for(Module._call_impl))
    patches.on_undo(stand_ins.discard)
    compilations.on_start.append(stand_ins.step_aside)
    stand_ins.apply()


class CompiledInPlace:
    """Times the modules that `module.compile()` has compiled. It is told of each compiled call."""

    def __init__(self, hooks: Hooks) -> None:
        self._hooks, self._recorder = hooks, hooks.recorder
        self._open: list[tuple[int, Any]] = []  # The id of each one's frame, and its state.

    def on_call(self, caller: FrameType) -> None:
        recorder = self._recorder
        if caller.f_code is not CALL_ENTRY or not recorder.on_thread():
            return
        # A signal's handler may have raised before Dynamo was ready to tell us of the return.
        while self._open and not is_running(self._open[-1][0], CALL_ENTRY, caller.f_back):
            self._hooks.leave_module(self._open.pop()[1], None)
        if not recorder.shut:
            variables = caller.f_locals
            args, kwargs = (variables["self"], *variables["args"]), variables["kwargs"]
            self._open.append((id(caller), self._hooks.enter_module(args, kwargs, caller.f_back)))

    def on_return(self, caller: FrameType) -> None:
        if self._open and self._open[-1][0] == id(caller):
            self._hooks.leave_module(self._open.pop()[1], None)
