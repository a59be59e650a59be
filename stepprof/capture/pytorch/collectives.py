"""Times how long a rank waits for the others. Only a process in a group of several gets this."""

import sys
from time import perf_counter
from typing import Any

import torch

from stepprof.capture.importlib_bootstrap_style import Arguments, Keywords, Observer
from stepprof.capture.patches import Patches
from stepprof.capture.recorder import Recorder


class CollectiveWatch:
    def __init__(self, recorder: Recorder, patches: Patches, observer: Observer) -> None:
        self._recorder, self._patches, self._observer = recorder, patches, observer
        self._installed = False
        self._in_backward = False
        self._gradients_done = 0.0
        recorder.on_recovery.append(self._forget_backward)

    def install(self) -> None:
        if self._installed:
            return
        self._installed = True
        # Every collective ends in Work.wait, even one that was imported by name, and the compiler
        # knows the public functions by identity.
        distributed: Any = torch.distributed
        self._patches.wrap(distributed.Work, "wait", self._wrap_wait)
        self._patches.wrap(distributed, "_broadcast_coalesced", self._wrap_wait)  # DDP's buffers
        if distributed.get_backend() != "nccl":  # there the device waits, not the host
            backward = self._observer.around(self._enter_backward, self._leave_backward)
            self._patches.wrap(torch.autograd, "_engine_run_backward", backward)

    def _wrap_wait(self, original: Any) -> Any:
        # pybind11 tells this from an override, which it would call again, by name and `work`.
        def wait(work: Any, *args: Any, **kwargs: Any) -> Any:
            return original(work, *args, **kwargs)

        return self._observer.around(lambda *_: perf_counter(), self._end_wait)(wait)

    def _end_wait(self, began: float, _: object) -> None:
        if self._recorder.on_thread() and not self._gradients_done:
            self._write_wait(began)

    def _enter_backward(self, args: Arguments, kwargs: Keywords) -> Any:
        """DDP waits for its all-reduces in a final callback of the pass. Ours is queued first."""
        with torch._C.DisableTorchFunction():
            return self._hook_root(args[0]) if kwargs.get("accumulate_grad") else None

    def _leave_backward(self, hook: Any, _: object) -> None:
        hook.remove()
        if self._gradients_done:
            self._write_wait(self._gradients_done)
        self._forget_backward()

    def _write_wait(self, began: float) -> None:
        if not self._recorder.off:
            seconds = perf_counter() - began
            self._recorder.journal.writer.row("collectives", began + seconds / 2, seconds)

    def _forget_backward(self) -> None:
        self._in_backward, self._gradients_done = False, 0.0

    def _hook_root(self, outputs: Any) -> Any:
        recorder = self._recorder
        if self._in_backward or recorder.off or not recorder.on_thread() or not outputs:
            return None
        compiled = sys.modules.get("torch._dynamo.compiled_autograd")
        if getattr(compiled, "compiled_autograd_enabled", False):  # it would compile our hook
            return None
        node = outputs[0].grad_fn if type(outputs[0]) is torch.Tensor else None
        if node is None:
            return None
        self._in_backward = True
        return node.register_prehook(self._queue_callback)

    def _queue_callback(self, _: object) -> None:
        torch.autograd.Variable._execution_engine.queue_callback(self._note_gradients_done)

    def _note_gradients_done(self) -> None:
        self._gradients_done = perf_counter()
