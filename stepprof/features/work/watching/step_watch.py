"""Puts together what watches a PyTorch program's work."""

from stepprof.capture.core.events import Ending
from stepprof.capture.core.inspection.op_collector import OpCollector
from stepprof.capture.core.instrument import Core
from stepprof.features.work.watching.region_times import RegionTimes
from stepprof.features.work.watching.regions import Regions
from stepprof.features.work.watching.traced_work import TracedWork
from stepprof.features.work.watching.trained import TrainedParameters


def watch_work(core: Core) -> None:
    if core.options.peak_tflops:
        core.journal.facts(peak_tflops=core.options.peak_tflops)
    if core.options.trace_steps == ():
        return
    regions, trained = Regions(core), TrainedParameters(core)
    RegionTimes(core, regions)

    def watch_trace(collector: OpCollector) -> Ending | None:
        if (
            collector.reason == "slow"
            or core.recorder.adapter is not core.recorder.adapters["torch"]
        ):
            return None
        return TracedWork(core, collector, regions, trained).start()

    core.events.trace.append(watch_trace)
