"""The OneFlow adapter. It is imported only after the program has imported oneflow."""

from typing import Any, ClassVar

import oneflow as flow

from stepprof.capture.core.adapter import Adapter
from stepprof.capture.core.inspection.traces import TracePlan
from stepprof.capture.core.instrument import Core, Instrument
from stepprof.capture.oneflow.ops import OpTracer
from stepprof.capture.oneflow.reads import ReadWrappers
from stepprof.capture.oneflow.training import TrainingHooks
from stepprof.capture.oneflow.work_queue import WorkQueue
from stepprof.capture.patching.observer import Observer
from stepprof.capture.spans.graph_pass import GraphSpans
from stepprof.capture.spans.loaders import LoaderSpans
from stepprof.capture.spans.modules import ModuleSpans


class OneFlowAdapter(Adapter, Instrument):
    name = "oneflow"
    has_own_queue = True
    module_class = flow.nn.Module
    tables: ClassVar = {"held": "time:d held_s:f:amount"}

    def __init__(self, core: Core) -> None:
        super().__init__(core)
        recorder, patches = core.recorder, core.patches
        observer = Observer(recorder.fail, flow._oneflow_internal.lazy_mode.is_enabled)
        modules = ModuleSpans(core, self, observer, flow.Tensor, flow.is_grad_enabled)
        self._queue = WorkQueue(core)
        self.tracer = OpTracer(core, self._queue)
        self._training = TrainingHooks(core, self, GraphSpans(core, self, modules), self.tracer)
        recorder.add_adapter(self)
        LoaderSpans(core, self, observer, flow.utils.data.dataloader)
        patches.set(flow.nn.Module, "__call__", modules.stand_in_for(flow.nn.Module.__call__))
        self._training.install(patches)
        ReadWrappers(core, self._queue, self.tracer).install(patches)
        patches.on_undo(self._queue.close)
        patches.on_undo(self.tracer.stop)
        core.events.overdue.append(self._note_stall)
        core.scheduler.add(TracePlan(core, self, self.tracer))

    def ranks(self) -> tuple[int, int]:
        return flow.env.get_rank(), flow.env.get_world_size()

    def in_loader_worker(self) -> bool:
        return flow.utils.data._utils.worker.get_worker_info() is not None

    def has_optimizer(self) -> bool:
        return self._training.made_optimizer

    def settings(self) -> dict[str, Any]:
        if self._core.options.nsys_steps:
            self._core.journal.skip("--nsys-steps", "it needs PyTorch")
        return {"asynchronous": True}

    def compile_count(self) -> int:
        return self._training.compiled_graphs

    def queue_busy_s(self) -> float:
        return self._queue.read_busy_s()

    def drain_own_queue(self) -> None:
        self._queue.drain(counted=True)

    def _note_stall(self, now: float, seconds: float) -> None:
        if self._core.recorder.adapter is self:  # The program may train with another framework.
            self._queue.note_stall(now, seconds)


INSTRUMENT = OneFlowAdapter
