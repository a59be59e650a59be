"""Notes what the model's work consists of, in the steps that are inspected anyway."""

from stepprof.capture.core.instrument import Core, Instrument
from stepprof.features.work.kernels.capture import KernelWatch
from stepprof.features.work.watching.step_watch import watch_work


class Work(Instrument):
    def __init__(self, core: Core) -> None:
        watch_work(core)
        if core.options.kernels:
            KernelWatch(core)


INSTRUMENT = Work
