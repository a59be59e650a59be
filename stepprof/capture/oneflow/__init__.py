"""The OneFlow adapter. It is imported only after the program has imported oneflow."""

from typing import Any

import oneflow as flow

from stepprof.capture.adapter import Adapter
from stepprof.capture.hooks import Hooks
from stepprof.capture.importlib_bootstrap_style import Observer
from stepprof.capture.imports import ImportWatcher
from stepprof.capture.oneflow.ops import OpTracer
from stepprof.capture.oneflow.reads import ReadWrappers
from stepprof.capture.oneflow.training import TrainingHooks
from stepprof.capture.oneflow.work_queue import WorkQueue
from stepprof.capture.op_collector import OpCollector
from stepprof.capture.patches import Patches
from stepprof.capture.recorder import Recorder


class OneFlowAdapter(Adapter):
    name = "oneflow"
    has_own_queue = True
    module_class = flow.nn.Module

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self.queue = WorkQueue(recorder)
        self.tracer = OpTracer(recorder, self.queue)
        self.reads = ReadWrappers(recorder, self.queue, self.tracer)
        observer = Observer(recorder.fail, flow._oneflow_internal.lazy_mode.is_enabled)
        self.hooks = Hooks(recorder, self, observer, flow.Tensor, flow.is_grad_enabled)
        self.training = TrainingHooks(self.hooks, self.tracer)

    def ranks(self) -> tuple[int, int]:
        return flow.env.get_rank(), flow.env.get_world_size()

    def in_loader_worker(self) -> bool:
        return flow.utils.data._utils.worker.get_worker_info() is not None

    def has_optimizer(self) -> bool:
        return self.training.made_optimizer

    def settings(self) -> dict[str, Any]:
        if self._recorder.options.nsys_steps:
            self._recorder.journal.skip("--nsys-steps", "it needs PyTorch")
        return {"asynchronous": True}

    def compile_count(self) -> int:
        return self.training.compiled_graphs

    def queue_busy_s(self) -> float:
        return self.queue.read_busy_s()

    def note_stall(self, now: float, seconds: float) -> None:
        self.queue.note_stall(now, seconds)

    def synchronize(self) -> None:
        self.queue.drain(counted=True)

    def start_trace(self, collector: OpCollector) -> bool:
        # With other ranks, a wait that the program never makes could be for a rank that waits
        # for us. And in a slow step, waiting would take away the stall that is being traced.
        alone = self.ranks()[1] == 1 or self._recorder.options.sync_each_step
        if not alone:
            reason = "with several ranks they show only queueing: add --sync-each-step"
            self._recorder.journal.skip("op times", reason)
        self.tracer.start(collector, wait=alone and collector.reason != "slow")
        return True

    def stop_trace(self) -> None:
        self.tracer.stop()


def attach(recorder: Recorder, patches: Patches, watcher: ImportWatcher) -> None:
    if "oneflow" in recorder.adapters:  # under oneflow.mock_torch it has two names
        return
    adapter = recorder.adapters["oneflow"] = OneFlowAdapter(recorder)
    adapter.hooks.install(patches, flow.utils.data.dataloader)
    patches.set(flow.nn.Module, "__call__", adapter.hooks.stand_in_for(flow.nn.Module.__call__))
    adapter.training.install(patches)
    adapter.reads.install(patches)
    patches.on_undo(adapter.queue.close)
    patches.on_undo(adapter.tracer.stop)
