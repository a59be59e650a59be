"""Hears of the calls of PyTorch's modules.

`Module.__call__` is left alone, because compiled code guards on it and `torch.fx` replaces it. It
goes on to `_call_impl`, which is ours, or after `module.compile()` to a compiled call.
"""

from types import FrameType
from typing import Any

from torch.nn import Module

from stepprof.capture.core.instrument import Core
from stepprof.capture.core.recorder import Recorder
from stepprof.capture.patching.method_sets import MethodSet
from stepprof.capture.patching.ownership import is_running
from stepprof.capture.patching.torch_internals import MODULE_CALL, module_call_entry
from stepprof.capture.spans.modules import ModuleSpans


def watch_modules(core: Core, spans: ModuleSpans) -> None:
    stand_ins = MethodSet()
    stand_ins.add_stand_in(Module, MODULE_CALL, spans.stand_in_for(getattr(Module, MODULE_CALL)))
    core.patches.on_undo(stand_ins.discard)
    core.events.compilation.append(stand_ins.step_aside)
    stand_ins.apply()


class CompiledInPlace:
    """Times the modules that `module.compile()` has compiled. It is told of each compiled call."""

    def __init__(self, recorder: Recorder, spans: ModuleSpans) -> None:
        self._recorder, self._spans = recorder, spans
        self._open: list[tuple[int, Any]] = []  # The id of each one's frame, and its state.

    def on_call(self, caller: FrameType) -> None:
        recorder = self._recorder
        if caller.f_code is not module_call_entry or not recorder.on_thread():
            return
        # A signal's handler may have raised before Dynamo was ready to tell us of the return.
        while self._open and not is_running(self._open[-1][0], module_call_entry, caller.f_back):
            self._recorder.leave(self._open.pop()[1])
        if not recorder.skip_inner_modules:
            variables = caller.f_locals
            args, kwargs = (variables["self"], *variables["args"]), variables["kwargs"]
            self._open.append((id(caller), self._spans.enter_module(args, kwargs, caller.f_back)))

    def on_return(self, caller: FrameType) -> None:
        if self._open and self._open[-1][0] == id(caller):
            self._recorder.leave(self._open.pop()[1])
