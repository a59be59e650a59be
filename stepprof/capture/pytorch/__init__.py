"""The PyTorch adapter. It is imported only after the program has imported torch."""

import os
import sys
from types import FrameType
from typing import Any

import torch

from stepprof.capture.adapter import Adapter, Device
from stepprof.capture.hooks import Hooks
from stepprof.capture.importlib_bootstrap_style import Observer
from stepprof.capture.imports import ImportWatcher
from stepprof.capture.op_collector import OpCollector
from stepprof.capture.patches import Patches
from stepprof.capture.pytorch import backward_split, compiler, modules, probes, syncs, training
from stepprof.capture.pytorch.collectives import CollectiveWatch
from stepprof.capture.pytorch.compile_watch import CompileWatch
from stepprof.capture.pytorch.compiled_updates import CompiledUpdates
from stepprof.capture.pytorch.device_group import DevicesInUse
from stepprof.capture.pytorch.driver_access import DriverAccess
from stepprof.capture.pytorch.graphs import GraphHooks
from stepprof.capture.pytorch.methods import Compilations
from stepprof.capture.pytorch.ops import OpTracer
from stepprof.capture.pytorch.update_ranges import optimizer_classes_in_use
from stepprof.capture.recorder import Recorder

_has_torch_function, _is_tracing = torch._C._has_torch_function_unary, torch._C._is_tracing


class TorchAdapter(Adapter):
    name = "torch"
    module_class = torch.nn.Module
    call_entry = modules.CALL_ENTRY
    next_graph_node = staticmethod(backward_split.next_graph_node)
    filled_share = staticmethod(probes.filled_share)

    def __init__(self, recorder: Recorder, patches: Patches, watcher: ImportWatcher) -> None:
        self.observer = observer = Observer(recorder.fail, compiler.is_compiling)
        self._recorder, self._patches = recorder, patches
        self._compiles = CompileWatch(recorder.journal)
        self.hooks = Hooks(recorder, self, observer, torch.Tensor, torch.is_grad_enabled, _shape_of)
        driver = DriverAccess(recorder.journal)
        self.graphs = GraphHooks(self.hooks, driver)
        self._devices = DevicesInUse(recorder.journal, driver)
        self._device: Device | None = None
        self._collectives = CollectiveWatch(recorder, patches, observer)
        self.tracer = OpTracer(recorder, observer)
        self._syncs = syncs.SyncWrappers(recorder, self.tracer, observer)
        self.compilations = Compilations(patches, watcher, observer)
        self.compilations.on_start.append(self.tracer.step_aside)

    def ranks(self) -> tuple[int, int] | None:
        distributed = torch.distributed
        if distributed.is_available() and distributed.is_initialized():
            return distributed.get_rank(), distributed.get_world_size()
        return None

    def in_loader_worker(self) -> bool:
        return torch.utils.data.get_worker_info() is not None

    def is_in_backward(self) -> bool:
        return backward_split.is_in_backward()

    def has_optimizer(self) -> bool:
        if self.graphs.may_hide_updates:
            return False
        return bool(optimizer_classes_in_use())

    def find_device(self) -> Device | None:
        known = self._device
        self._device = self._devices.review()
        if known is None and self._device is not None:
            self._syncs.install(self._patches, self.compilations)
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
            self._recorder.journal.skip("op devices inside compiled code", "torch.compile is on")
        return self.tracer.start(collector, self._device)

    def stop_trace(self) -> None:
        self.tracer.stop()


def attach(recorder: Recorder, patches: Patches, watcher: ImportWatcher) -> None:
    adapter = recorder.adapters["torch"] = TorchAdapter(recorder, patches, watcher)
    hooks = adapter.hooks
    compiler.keep_out_of_dynamo(
        module for name, module in list(sys.modules.items()) if name.startswith("stepprof.")
    )
    hooks.install(patches, torch.utils.data.dataloader)
    modules.watch_modules(hooks, patches, adapter.compilations)
    watcher.watch(
        "torchdata.stateful_dataloader.stateful_dataloader",
        lambda module: hooks.time_loader(
            patches,
            module.StatefulDataLoader,
            getattr(module, "_StatefulMultiProcessingDataLoaderIter", object),
        ),
    )
    adapter.graphs.install(patches)
    training.TrainingHooks(hooks, adapter.tracer, adapter.graphs).install(patches)
    patches.on_undo(adapter.tracer.stop)
    updates = CompiledUpdates(recorder, adapter, patches, adapter.observer, adapter.compilations)

    in_place = modules.CompiledInPlace(hooks)

    def on_call(caller: FrameType) -> None:
        in_place.on_call(caller)
        updates.on_call()

    def on_return(caller: FrameType) -> None:
        in_place.on_return(caller)
        updates.on_return(caller)

    watcher.watch(
        "torch._dynamo.eval_frame",
        lambda module: compiler.watch_compiled_calls(
            module, patches, adapter.observer, on_call, on_return
        ),
    )


def _shape_of(tensor: Any) -> Any:
    """A subclass, a function mode and `torch.jit.trace` would each notice a plain `.shape`."""
    if not (_has_torch_function(tensor) or _is_tracing() or tensor.is_nested):
        return tensor.shape
    with torch._C.DisableTorchFunction():
        is_strided_nest = tensor.is_nested and tensor.layout == torch.strided  # It has no shape.
        return () if _is_tracing() or is_strided_nest else tensor.shape
