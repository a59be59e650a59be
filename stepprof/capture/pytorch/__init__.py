"""The PyTorch adapter. It is imported only after the program has imported torch."""

import functools
import os
import sys
from typing import Any

import torch

from stepprof.capture.adapter import Adapter, Device
from stepprof.capture.hooks import Hooks
from stepprof.capture.imports import ImportWatcher
from stepprof.capture.op_collector import OpCollector
from stepprof.capture.patches import Patches
from stepprof.capture.pytorch import compiler, devices, syncs, training
from stepprof.capture.pytorch.collectives import CollectiveWatch
from stepprof.capture.pytorch.methods import QuietMethods
from stepprof.capture.pytorch.ops import OpTracer
from stepprof.capture.recorder import Recorder


class TorchAdapter(Adapter):
    name = "torch"

    def __init__(self, recorder: Recorder, patches: Patches, watcher: ImportWatcher) -> None:
        self._quiet_methods = QuietMethods(patches, watcher)
        self._recorder, self._patches = recorder, patches
        self._compiles = compiler.CompileWatch(recorder.journal)
        self._device: devices.TorchDevice | None = None
        self._collectives = CollectiveWatch(recorder, patches)
        self.tracer = OpTracer(recorder)
        self._syncs = syncs.SyncWrappers(recorder, self.tracer)

    def ranks(self) -> tuple[int, int] | None:
        distributed = torch.distributed
        if distributed.is_available() and distributed.is_initialized():
            return distributed.get_rank(), distributed.get_world_size()
        return None

    def in_loader_worker(self) -> bool:
        return torch.utils.data.get_worker_info() is not None

    def has_optimizer(self) -> bool:
        # PyTorch marks a class's step() when the class's first instance is made.
        classes = torch.optim.Optimizer.__subclasses__()
        classes += [subclass for each in classes for subclass in each.__subclasses__()]
        return any(getattr(each.step, "hooked", False) for each in classes)

    def find_device(self) -> Device | None:
        known = self._device
        if self._recorder.meters.tracing.collector is None:
            self.tracer.stop()  # in case the last trace could not be left where it ended
        self._device = devices.device_in_use(known, self._recorder.journal)
        if known is None and self._device is not None:
            self._syncs.install(self._patches, self._quiet_methods)
        return self._device

    def settings(self) -> dict[str, Any]:
        rank, world_size = self.ranks() or (0, 1)
        if world_size > 1:  # the group may have been made after the first call of the model
            self._collectives.install()
            self._recorder.journal.facts(rank=rank, world_size=world_size)
        return {
            "threads": torch.get_num_threads(),
            "launch_blocking": self._device is not None
            and os.environ.get("CUDA_LAUNCH_BLOCKING") == "1",
            "cudnn_benchmark": torch.backends.cudnn.benchmark,
        }

    def compile_count(self) -> int:
        return self._compiles.count()

    def synchronize(self) -> None:
        if self._device is not None:
            self._syncs.untimed(self._device.synchronize)

    def start_trace(self, collector: OpCollector) -> bool:
        if self._compiles.count():
            journal = self._recorder.journal
            if not compiler.tracing_keeps_compile_on():
                journal.skip("op tracing", "in this PyTorch it would turn torch.compile off")
                return False
            journal.skip("op devices inside compiled code", "torch.compile is on")
        return self.tracer.start(collector, self._device)

    def stop_trace(self) -> None:
        self.tracer.stop()


def attach(recorder: Recorder, patches: Patches, watcher: ImportWatcher) -> None:
    adapter = recorder.adapters["torch"] = TorchAdapter(recorder, patches, watcher)
    hooks = Hooks(recorder, adapter, torch.Tensor, torch.is_grad_enabled, compiler.is_compiling)
    compiler.keep_out_of_dynamo(
        module for name, module in list(sys.modules.items()) if name.startswith("stepprof.")
    )
    hooks.install(patches, torch.nn.Module, torch.utils.data.dataloader)
    training.TrainingHooks(hooks, adapter.tracer).install(patches)
    patches.on_undo(adapter.tracer.stop)
    on_call = functools.partial(recorder.note_compiled_call, adapter)
    mend_keys = adapter.tracer.mend_keys
    watcher.watch(
        "torch._dynamo.eval_frame",
        lambda module: compiler.watch_compiled_calls(module, patches, on_call, mend_keys),
    )
    patches.wrap(torch.inference_mode, "__exit__", adapter.tracer.wrap_block_end)
