"""How much memory the process holds after each step."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from stepprof.analysis.figures import Figures
from stepprof.analysis.sections.plot import Axis, Series, StepPlot, Unit
from stepprof.analysis.sections.section import Section
from stepprof.recording.model import Timeline

NAMES = {
    "rss_bytes": "host, resident",
    "device_reserved_bytes": "device, reserved",
    "device_allocated_bytes": "device, live tensors",
}


def memory_levels_section(figures: Figures) -> Section:
    return Section(None, plots=partial(_plots, figures.timeline))


def _plots(timeline: Timeline) -> Iterator[StepPlot]:
    series = [
        Series(name, timeline.counters[counter])
        for counter, name in NAMES.items()
        if np.nan_to_num(timeline.counters.get(counter, 0)).any()
    ]
    yield StepPlot(title="Memory", y=Axis("memory", Unit.BYTES), series=series, anchor="memory")
