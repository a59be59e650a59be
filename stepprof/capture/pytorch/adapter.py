"""The PyTorch adapter, which puts the hooks on its calls' edges."""

import os
from collections.abc import Callable
from types import FrameType, ModuleType
from typing import Any

import torch

from stepprof.capture.core.adapter import Adapter
from stepprof.capture.core.device import Device, Tally
from stepprof.capture.core.inspection.stopwatch import Edges, Stopwatch
from stepprof.capture.core.instrument import Core, Instrument
from stepprof.capture.patching import torch_internals as internals
from stepprof.capture.pytorch import backward_split, compiler
from stepprof.capture.pytorch.backward import BackwardSpans
from stepprof.capture.pytorch.compilations import Compilations
from stepprof.capture.pytorch.compile_watch import CompileWatch
from stepprof.capture.pytorch.compiled_updates import CompiledUpdates
from stepprof.capture.pytorch.devices.device_group import DevicesInUse
from stepprof.capture.pytorch.devices.driver_access import DriverAccess
from stepprof.capture.pytorch.graphs import GraphHooks
from stepprof.capture.pytorch.modules import CompiledInPlace, watch_modules
from stepprof.capture.pytorch.tensors import shape_of
from stepprof.capture.pytorch.updates import UpdateSpans, optimizer_classes_in_use
from stepprof.capture.spans.graph_pass import GraphSpans
from stepprof.capture.spans.loaders import LoaderSpans
from stepprof.capture.spans.modules import ModuleSpans


class TorchAdapter(Adapter, Instrument):
    name = "torch"
    module_class = torch.nn.Module
    call_entry = internals.module_call_entry
    next_graph_node = staticmethod(internals.next_graph_node)
    is_in_backward = staticmethod(backward_split.is_in_backward)

    def __init__(self, core: Core) -> None:
        super().__init__(core)
        if internals.missing:
            raise RuntimeError(f"PyTorch {torch.__version__} lacks {', '.join(internals.missing)}")
        compiler.keep_out_of_dynamo()
        self._observer = observer = compiler.observer_for(core.recorder)
        self._compiles = CompileWatch(core.journal)
        driver = DriverAccess(core.journal)
        self._devices = DevicesInUse(core.journal, driver)
        self._device: Device | None = None
        modules = ModuleSpans(core, self, observer, torch.Tensor, torch.is_grad_enabled, shape_of)
        self._graphs = GraphHooks(GraphSpans(core, self, modules), driver)
        self._updates = UpdateSpans(core, self, observer, self._graphs)
        core.recorder.add_adapter(self)
        self._graphs.install(core.patches, observer)
        BackwardSpans(core, self, observer)
        watch_modules(core, modules)
        self._watch_loaders()
        self._watch_compiled_calls(modules)

    def ranks(self) -> tuple[int, int] | None:
        distributed = torch.distributed
        if distributed.is_available() and distributed.is_initialized():
            return distributed.get_rank(), distributed.get_world_size()
        return None

    def in_loader_worker(self) -> bool:
        return torch.utils.data.get_worker_info() is not None

    def has_optimizer(self) -> bool:
        return not self._graphs.may_hide_updates and bool(optimizer_classes_in_use())

    def find_device(self) -> Device | None:
        self._device = self._devices.review()
        return self._device

    def settings(self) -> dict[str, Any]:
        rank, world_size = self.ranks() or (0, 1)
        if world_size > 1:  # The group may have been made after the first call of the model.
            self._core.journal.facts(rank=rank, world_size=world_size)
        return {
            "threads": torch.get_num_threads(),
            "launch_blocking": self._device is not None
            and os.environ.get("CUDA_LAUNCH_BLOCKING") == "1",
            "cudnn_benchmark": torch.backends.cudnn.benchmark,
        }

    def compile_count(self) -> int:
        return self._compiles.count()

    def end_abandoned_update(self, innermost: FrameType | None) -> None:
        self._updates.end_if_abandoned(innermost)

    def split_backward(
        self, watch: Stopwatch, roots: Any, edges: Edges, unowned: Tally | None, hooked: Edges
    ) -> Callable[[], None]:
        return backward_split.split_backward(self._observer, watch, roots, edges, unowned, hooked)

    def _watch_loaders(self) -> None:
        loaders = LoaderSpans(self._core, self, self._observer, torch.utils.data.dataloader)

        def watch_stateful_loader(module: ModuleType) -> None:
            iterator = getattr(module, "_StatefulMultiProcessingDataLoaderIter", object)
            loaders.time_loader(module.StatefulDataLoader, iterator)

        name = "torchdata.stateful_dataloader.stateful_dataloader"
        self._core.imports.watch(name, watch_stateful_loader)

    def _watch_compiled_calls(self, modules: ModuleSpans) -> None:
        core, observer = self._core, self._observer
        updates = CompiledUpdates(core, self, observer, Compilations(core, observer))
        in_place = CompiledInPlace(core.recorder, modules)

        def on_call(caller: FrameType) -> None:
            in_place.on_call(caller)
            updates.on_call()

        def on_return(caller: FrameType) -> None:
            in_place.on_return(caller)
            updates.on_return(caller)

        def watch(frames: ModuleType) -> None:
            compiler.watch_compiled_calls(frames, core.patches, observer, on_call, on_return)

        core.imports.watch(internals.DYNAMO_FRAMES, watch)


INSTRUMENT = TorchAdapter
