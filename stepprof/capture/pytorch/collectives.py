"""Times how long a rank waits for the others. Only a process in a group of several gets this."""

import sys
from time import perf_counter
from typing import Any

import torch

from stepprof.capture.patches import Patches, hide_frame
from stepprof.capture.pytorch.compiler import is_compiling
from stepprof.capture.recorder import Recorder
from stepprof.capture.step_log import COLLECTIVE


class CollectiveWatch:
    def __init__(self, recorder: Recorder, patches: Patches) -> None:
        self._recorder, self._patches = recorder, patches
        self._installed = False
        self._in_backward = False
        self._gradients_done = 0.0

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
            self._patches.wrap(torch.autograd, "_engine_run_backward", self._wrap_backward)

    def _wrap_wait(self, original: Any) -> Any:
        recorder = self._recorder

        # pybind11 tells this from an override, which it would call again, by name and `work`.
        def wait(work: Any, *args: Any, **kwargs: Any) -> Any:
            if is_compiling():
                return original(work, *args, **kwargs)
            began = perf_counter()
            try:
                return original(work, *args, **kwargs)
            except BaseException as error:
                hide_frame(error)
                raise
            finally:
                if recorder.on_thread() and not self._gradients_done:
                    recorder.log.sums[COLLECTIVE] += perf_counter() - began

        return wait

    def _wrap_backward(self, original: Any) -> Any:
        """DDP waits for its all-reduces in a final callback of the pass. Ours is queued first."""
        recorder = self._recorder

        def run_backward(outputs: Any, *args: Any, **kwargs: Any) -> Any:
            if is_compiling():
                return original(outputs, *args, **kwargs)
            hook = self._hook_root(outputs) if kwargs.get("accumulate_grad") else None
            try:
                return original(outputs, *args, **kwargs)
            except BaseException as error:
                hide_frame(error)
                raise
            finally:
                if hook is not None:
                    hook.remove()
                    if self._gradients_done:
                        recorder.log.sums[COLLECTIVE] += perf_counter() - self._gradients_done
                    self._in_backward, self._gradients_done = False, 0.0

        return run_backward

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
