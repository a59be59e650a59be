"""Notes what the model's work consists of, in the steps that are inspected anyway."""

from stepprof.capture.core.instrument import Instrument


class Work(Instrument):
    pass


INSTRUMENT = Work
